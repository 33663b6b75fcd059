// An owning array for results and scratch space.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <type_traits>
#include <utility>

namespace keyrow {
namespace detail {

void* allocate(std::size_t count, std::size_t element_size);
void release(void* block, std::size_t bytes) noexcept;

}  // namespace detail

// Uninitialized and cache-line aligned. Large buffers sit on huge pages, and are recycled, so that
// a steady training step takes no page faults.
template <class T>
class Buffer {
  static_assert(std::is_trivial_v<T>);

 public:
  Buffer() = default;
  explicit Buffer(std::size_t size)
      : data_(static_cast<T*>(detail::allocate(size, sizeof(T)))), size_(size) {}
  explicit Buffer(std::span<const T> values) : Buffer(values.size()) {
    std::ranges::copy(values, data_);
  }
  Buffer(const Buffer&) = delete;
  Buffer(Buffer&& other) noexcept
      : data_(std::exchange(other.data_, nullptr)), size_(std::exchange(other.size_, 0)) {}
  Buffer& operator=(Buffer other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Buffer() { detail::release(static_cast<void*>(data_), size_ * sizeof(T)); }

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }
  // Null when empty.
  T* data() { return data_; }
  [[nodiscard]] const T* data() const { return data_; }
  T* begin() { return data_; }
  [[nodiscard]] const T* begin() const { return data_; }
  T* end() { return data_ + size_; }
  [[nodiscard]] const T* end() const { return data_ + size_; }
  T& operator[](std::size_t i) { return data_[i]; }
  const T& operator[](std::size_t i) const { return data_[i]; }

 private:
  T* data_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace keyrow
