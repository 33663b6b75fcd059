#include "keyrow/buffer.h"

#include <array>
#include <atomic>
#include <bit>
#include <limits>
#include <new>

#include "runtime/error.h"
#include "runtime/pages.h"

namespace keyrow::detail {
namespace {

constexpr std::size_t largest_heap_block = std::size_t{64} << 10;
constexpr std::size_t largest_kept_block = std::size_t{64} << 20;
constexpr std::size_t most_kept_bytes = std::size_t{256} << 20;
constexpr std::size_t largest_spare = std::size_t{1} << 30;
constexpr std::align_val_t cache_line{64};

// Freed blocks, by power-of-two size. There is no lock, so a fork cannot inherit a held one.
using Shelf = std::array<std::atomic<void*>, 64>;
std::array<Shelf, std::bit_width(largest_kept_block) + 1> shelves;
std::atomic<std::size_t> kept_bytes;

Shelf& shelf_for(std::size_t block_size) { return shelves[std::bit_width(block_size)]; }

void* take_kept(std::size_t block_size) {
  for (auto& slot : shelf_for(block_size)) {
    if (slot.load(std::memory_order_relaxed) == nullptr) continue;
    if (void* const block = slot.exchange(nullptr)) {
      kept_bytes -= block_size;
      return block;
    }
  }
  return nullptr;
}

// Sizes that a program has stopped using must not hold the budget for good.
void drop_all_kept() {
  for (std::size_t size = largest_kept_block; size > largest_heap_block; size /= 2) {
    while (void* const block = take_kept(size)) Pages::adopt(block, size);
  }
}

bool keep(void* block, std::size_t block_size) {
  if (kept_bytes.fetch_add(block_size) + block_size > most_kept_bytes) drop_all_kept();
  for (auto& slot : shelf_for(block_size)) {
    void* empty = nullptr;
    if (slot.compare_exchange_strong(empty, block)) return true;
  }
  kept_bytes -= block_size;
  return false;
}

// Of the larger blocks, one of each size is kept, and the kernel may take its pages back. Keeping
// starts when a size is wanted again, so a lone export leaves nothing.
struct Spare {
  std::atomic<void*> block;
  std::atomic<bool> was_freed;
  std::atomic<bool> is_wanted;
};
std::array<Spare, std::bit_width(largest_spare) + 1> spares;

void* take_spare(std::size_t block_size) {
  Spare& spare = spares[std::bit_width(block_size)];
  if (spare.was_freed) spare.is_wanted = true;
  return spare.block.exchange(nullptr);
}

void keep_spare(Pages pages) {
  const std::size_t block_size = pages.size();
  Spare& spare = spares[std::bit_width(block_size)];
  spare.was_freed = true;
  if (!spare.is_wanted) return;
  pages.offer_back();
  if (void* const old = spare.block.exchange(pages.release())) Pages::adopt(old, block_size);
}

}  // namespace

void* allocate(std::size_t count, std::size_t element_size) {
  if (count > std::numeric_limits<std::ptrdiff_t>::max() / element_size) {
    fail<OutOfMemory>("out of memory: an array of {} elements is too large", count);
  }
  const std::size_t bytes = count * element_size;
  if (bytes == 0) return nullptr;
  if (bytes <= largest_heap_block) return operator new(bytes, cache_line);
  if (bytes > largest_spare) return Pages(bytes).release();
  const std::size_t size = std::bit_ceil(bytes);
  void* const kept = size > largest_kept_block ? take_spare(size) : take_kept(size);
  return kept != nullptr ? kept : Pages(size).release();
}

void release(void* block, std::size_t bytes) noexcept {
  if (bytes <= largest_heap_block) {
    operator delete(block, cache_line);
  } else if (bytes > largest_spare) {
    Pages::adopt(block, bytes);
  } else if (bytes > largest_kept_block) {
    keep_spare(Pages::adopt(block, std::bit_ceil(bytes)));
  } else if (!keep(block, std::bit_ceil(bytes))) {
    Pages::adopt(block, std::bit_ceil(bytes));
  }
}

}  // namespace keyrow::detail
