// Compiles a graph when it is first called, and runs it on its inputs' device.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <span>
#include <stdexcept>

#include "keyrow/device.h"
#include "keyrow/fuse/graph.h"

namespace keyrow::fuse {

// An input, which the caller owns. Strides count elements.
struct Array {
  Array() = default;
  // With no strides it is row-major.
  Array(const void* data, Dtype dtype, std::span<const std::int64_t> shape,
        std::span<const std::int64_t> strides = {}, Device device = {});

  const void* data = nullptr;
  Dtype dtype = Dtype::float32;
  std::size_t rank = 0;
  std::array<std::int64_t, max_rank> shape{};
  std::array<std::int64_t, max_rank> strides{};
  Device device;
  // As indices they are known to be valid, so a call on a GPU need not wait to hear of a bad one.
  bool trusted = false;
};

// A row-major output. One on a GPU is ready in the order of the call's stream.
struct Result {
  std::shared_ptr<void> data;
  Dtype dtype;
  Shape shape;
  Device device;
};

// Gives the memory of an output on a GPU, aligned to 16 bytes. It stays the caller's.
using Allocator = std::function<void*(const Result& without_data)>;

// `simd`, on the CPU, and `simt`, on a GPU, write few values to memory. `staged` writes each, on
// either.
enum class Template : std::uint8_t { cheapest, simd, staged, simt };

// What a program would run, and why.
struct Explanation {
  std::string graph;
  Template chosen;
  std::vector<std::string> rewrites;  // What each pass did, a line a decision.
  std::size_t stages;                 // Threads wait for each other between two.
  std::string source;
};

// Thrown when a kernel divides an integer by zero.
class DivisionByZero : public std::domain_error {
 public:
  using domain_error::domain_error;
};

// Calls may come from several threads at once. A program builds one kernel for each kind of
// layout that its inputs come in, whatever their sizes.
class Program {
 public:
  // `headers` lists the folders that hold keyrow/ and hwy/, with colons between. The CMake target
  // defines the default.
  explicit Program(const Graph& graph, Template wanted = Template::cheapest,
                   std::string_view headers = KEYROW_INCLUDE_PATH);
  Program(Program&&) noexcept;
  Program& operator=(Program&&) noexcept;
  ~Program();

  // All inputs must be on one device. On a GPU, a graph with checks waits for its work once.
  // Throws std::out_of_range for a bad index, std::invalid_argument for inputs that do not fit
  // the graph, and std::runtime_error if the kernel cannot be built.
  std::vector<Result> operator()(std::span<const Array> inputs,
                                 const Allocator& allocate = {}) const;

  // Builds the kernel for such inputs now, so that a call need not. It reads no data.
  void prepare(std::span<const Array> inputs) const;

  // Needs no compiler, and reads no data.
  [[nodiscard]] Explanation explain(std::span<const Array> inputs) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// KEYROW_CACHE_DIR, or else keyrow in the user's cache folder.
std::string cache_folder();

}  // namespace keyrow::fuse
