// Hands out many arrays from few blocks, so that a call on hundreds of tables allocates little.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

namespace keyrow {

class Queue;

// Memory on a device. Copies share it, and it may be dropped while queued work still uses it.
struct Block {
  std::shared_ptr<void> owner;
  std::byte* data = nullptr;
  std::size_t size = 0;

  template <class T>
  [[nodiscard]] T* as() const {
    return reinterpret_cast<T*>(data);
  }
};

// Arrays are uninitialized and cache-line aligned, and last as long as the arena.
class Arena {
 public:
  static constexpr std::size_t alignment = 64;

  Arena() = default;
  // It uses `first` before it allocates.
  explicit Arena(std::span<std::byte> first) : first_{{nullptr, first.data(), first.size()}} {}

  // Null if `count` is 0.
  template <class T>
  T* take(Queue& queue, std::size_t count) {
    return count == 0 ? nullptr : static_cast<T*>(take_bytes(queue, count * sizeof(T)));
  }

  // Later arrays may overlap those taken so far.
  void rewind();

 private:
  struct Chunk {
    Block block;
    std::size_t used = 0;
  };

  void* take_bytes(Queue& queue, std::size_t bytes);

  Chunk first_;
  std::vector<Chunk> chunks_;
  std::size_t taken_ = 0;
};

}  // namespace keyrow
