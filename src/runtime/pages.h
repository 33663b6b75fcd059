// Zeroed memory that can grow: from the heap while small, then straight from the kernel, and on
// huge pages once it is large enough to fill one.
#pragma once

#include <cstddef>

namespace keyrow {

inline constexpr std::size_t huge_page = std::size_t{2} << 20;

// A mapping costs memory only where it is touched. Its data is 64-byte aligned.
class Pages {
 public:
  Pages() = default;
  explicit Pages(std::size_t bytes);
  Pages(const Pages&) = delete;
  Pages(Pages&& other) noexcept;
  Pages& operator=(Pages other) noexcept;
  ~Pages();

  // Extends with zeros. The address changes, but the kernel moves page tables and copies no data.
  void grow(std::size_t bytes);

  // For a mapping. Until a page is next written, the kernel may take it back and leave zeros.
  void offer_back();

  [[nodiscard]] void* data() const { return data_; }
  [[nodiscard]] std::size_t size() const { return size_; }

  // Ownership as a bare pointer, for keeping in an atomic.
  void* release();
  static Pages adopt(void* data, std::size_t bytes);

 private:
  void* data_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace keyrow
