#include "runtime/pages.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <utility>

#include "runtime/error.h"

namespace keyrow {
namespace {

// Arrays that all start on a huge-page boundary compete for the same cache sets. So the data of
// each starts at another offset within this margin, which is also a multiple of any page size.
constexpr std::size_t margin = std::size_t{64} << 10;

// A mapping takes two margins of address space at least, which hundreds of tiny tables would feel.
constexpr std::size_t largest_on_heap = std::size_t{32} << 10;
constexpr std::align_val_t cache_line{64};

std::size_t next_offset() {
  static std::atomic<std::size_t> count;
  return count.fetch_add(1, std::memory_order_relaxed) * (4096 + 1280) % margin;
}

std::size_t offset_of(const void* data) { return reinterpret_cast<std::uintptr_t>(data) % margin; }
char* start_of(void* data) { return static_cast<char*>(data) - offset_of(data); }

// A last, partial huge page would be filled with small ones, and stay so when the array grows.
std::size_t length_for(std::size_t bytes) {
  const std::size_t unit = bytes >= 2 * huge_page ? huge_page : margin;
  return (bytes + margin + unit - 1) / unit * unit;
}

[[noreturn]] void refuse(std::size_t bytes) {
  fail<OutOfMemory>("out of memory: the system refused {} bytes", bytes);
}

char* map_aligned(std::size_t length) {
  const std::size_t alignment = length >= huge_page ? huge_page : margin;
  void* const mapped =
      mmap(nullptr, length + alignment, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) refuse(length);
  const std::size_t head = -reinterpret_cast<std::uintptr_t>(mapped) % alignment;
  char* const start = static_cast<char*>(mapped) + head;
  if (head != 0) munmap(mapped, head);
  munmap(start + length, alignment - head);
  return start;
}

void prefer_huge_pages(char* start, std::size_t length) {
  if (length >= huge_page) madvise(start, length, MADV_HUGEPAGE);
}

void* allocate_zeros(std::size_t bytes) {
  if (bytes <= largest_on_heap) {
    void* const block = operator new(bytes, cache_line, std::nothrow);
    if (block == nullptr) refuse(bytes);
    return std::memset(block, 0, bytes);
  }
  char* const start = map_aligned(length_for(bytes));
  prefer_huge_pages(start, length_for(bytes));
  return start + next_offset();
}

}  // namespace

Pages::Pages(std::size_t bytes) { grow(bytes); }

Pages::Pages(Pages&& other) noexcept
    : data_(std::exchange(other.data_, nullptr)), size_(std::exchange(other.size_, 0)) {}

Pages& Pages::operator=(Pages other) noexcept {
  std::swap(data_, other.data_);
  std::swap(size_, other.size_);
  return *this;
}

Pages::~Pages() {
  if (size_ <= largest_on_heap) {
    operator delete(data_, cache_line);
  } else {
    munmap(start_of(data_), length_for(size_));
  }
}

void Pages::grow(std::size_t bytes) {
  if (bytes <= size_) return;
  if (size_ <= largest_on_heap) {
    const Pages old = std::exchange(*this, adopt(allocate_zeros(bytes), bytes));
    std::copy_n(static_cast<const char*>(old.data_), old.size_, static_cast<char*>(data_));
    return;
  }
  const std::size_t length = length_for(bytes);
  // Left to choose an address, mremap may misalign huge pages and so split them.
  char* const start = map_aligned(length);
  if (mremap(start_of(data_), length_for(size_), length, MREMAP_MAYMOVE | MREMAP_FIXED, start) ==
      MAP_FAILED) {
    refuse(length);  // The kernel may have unmapped the target already, so it is not ours to free.
  }
  prefer_huge_pages(start, length);
  data_ = start + offset_of(data_);
  size_ = bytes;
}

void Pages::offer_back() { madvise(start_of(data_), length_for(size_), MADV_FREE); }

void* Pages::release() {
  size_ = 0;
  return std::exchange(data_, nullptr);
}

Pages Pages::adopt(void* data, std::size_t bytes) {
  Pages pages;
  pages.data_ = data;
  pages.size_ = bytes;
  return pages;
}

}  // namespace keyrow
