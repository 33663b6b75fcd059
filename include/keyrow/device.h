// Where a table or an array lives, and the stream that work on a GPU goes to.
#pragma once

struct CUstream_st;

namespace keyrow {

inline constexpr int max_gpus = 64;

struct Device {
  int gpu = -1;  // CUDA's number for it, or -1 for the CPU.

  [[nodiscard]] constexpr bool is_gpu() const { return gpu >= 0; }
  bool operator==(const Device&) const = default;
};

using Stream = CUstream_st*;  // The same type as cudaStream_t.

// While it lasts, this thread's calls on that GPU go to `stream` and not to the default stream.
class OnStream {
 public:
  OnStream(Device device, Stream stream);
  OnStream(const OnStream&) = delete;
  OnStream& operator=(const OnStream&) = delete;
  ~OnStream();

 private:
  Device device_;
  Stream before_;
};

}  // namespace keyrow
