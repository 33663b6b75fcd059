// Where a table or an array lives, and the stream that work on a GPU goes to.
#pragma once

#include <cstddef>
#include <memory>

struct CUstream_st;

namespace keyrow {

// A GPU's number must be below this.
inline constexpr int max_gpus = 64;

// The CPU, or one GPU.
struct Device {
  int gpu = -1;  // CUDA's number for it, or -1 for the CPU.

  [[nodiscard]] constexpr bool is_gpu() const { return gpu >= 0; }
  bool operator==(const Device&) const = default;
};

using Stream = CUstream_st*;  // The same type as cudaStream_t.

// A framework's memory on one GPU, for scratch space and pending gradients. Tables do not use it.
class Allocator {
 public:
  virtual ~Allocator() = default;

  // Aligned to 256 bytes, and null if there is no room. It is for work on the call's stream, and
  // may be dropped before that has run. During a capture it must serve each replay of the graph.
  virtual std::shared_ptr<void> allocate(std::size_t bytes) = 0;
  // Gives what it holds idle back to the GPU, where a table has found no room.
  virtual void release_idle() = 0;
};

// While it lasts, this thread's calls on that GPU go to `stream` and not to the default stream.
// With an allocator, they use that in place of keyrow's own cache.
class OnStream {
 public:
  OnStream(Device device, Stream stream, Allocator* allocator = nullptr);
  OnStream(const OnStream&) = delete;
  OnStream& operator=(const OnStream&) = delete;
  ~OnStream();

 private:
  Device device_;
  Stream stream_before_;
  Allocator* allocator_before_;
};

}  // namespace keyrow
