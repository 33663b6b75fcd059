// Splits a batch so that one thread has all items that could clash, within its own cache.
#pragma once

#include <bit>

#include "cpu/counting_sort.h"
#include "cpu/kernels.h"
#include "cpu/tasks.h"

namespace keyrow::cpu {

inline constexpr unsigned most_partition_bits = 12;

// Enough bits for partitions of about `size` items.
constexpr unsigned partition_bits(std::size_t items, std::size_t size) {
  return std::min<unsigned>(std::bit_width(items / (size + (size / 2))), most_partition_bits);
}

// The items in earlier partitions, and in this one.
struct Extent {
  std::size_t offset = 0;
  std::size_t size = 0;
};

inline constexpr auto any_item = [](const auto&) { return true; };

// In one region each piece of the batch deals its own items, so no two threads write near each
// other. In the next, a partition is a run from each piece, and so is in batch order.
template <class Item>
class Partitions {
 public:
  Partitions() = default;
  Partitions(keyrow::Queue& queue, std::size_t most, std::size_t pieces, unsigned bits)
      : pieces_(pieces),
        bits_(bits),
        items_(queue.borrow<Item>(most)),
        edges_(queue.borrow<std::uint32_t>(pieces * stride())) {}

  [[nodiscard]] unsigned bits() const { return bits_; }
  [[nodiscard]] std::size_t count() const { return std::size_t{1} << bits_; }
  [[nodiscard]] const Item* items() const { return items_; }

  // The piece's items take the places from `begin` on. Only the low bits of a partition count,
  // and an item that `keeps` refuses is in none.
  void deal(std::size_t piece, std::size_t begin, std::size_t size, const auto& item_at,
            const auto& partition_of, const auto& keeps) const {
    std::uint32_t* const edges = edges_ + (piece * stride());
    edges[0] = static_cast<std::uint32_t>(begin);
    edges[1] = 0;
    counting_sort(
        size, item_at,
        [=, none = count()](const Item& item) {
          const std::size_t partition = partition_of(item) & (none - 1);
          return keeps(item) ? partition : none;
        },
        {edges + 2, count() + 1}, items_ + begin);
  }

  // Calls visit(piece, items).
  void each_run(std::size_t partition, const auto& visit) const {
    for (std::size_t piece = 0; piece < pieces_; ++piece) {
      const std::uint32_t* const edges = edges_ + (piece * stride());
      visit(piece, std::span<const Item>(items_ + edges[0] + edges[partition + 1],
                                         items_ + edges[0] + edges[partition + 2]));
    }
  }

  [[nodiscard]] Extent extent(std::size_t partition) const {
    Extent extent;
    for (std::size_t piece = 0; piece < pieces_; ++piece) {
      const std::uint32_t* const edges = edges_ + (piece * stride()) + 1 + partition;
      extent.offset += edges[0];
      extent.size += edges[1] - edges[0];
    }
    return extent;
  }

 private:
  // A piece has its first place, and the edges of its runs from there. It takes whole cache lines.
  [[nodiscard]] std::size_t stride() const { return (count() + 3 + 15) / 16 * 16; }

  std::size_t pieces_ = 0;
  unsigned bits_ = 0;
  Item* items_ = nullptr;
  std::uint32_t* edges_ = nullptr;
};

// Memory for a task to work in: its worker's own, which stays in that core's cache, or for a larger
// task its stretch of an array as long as the batch.
template <class T>
class TaskMemory {
 public:
  TaskMemory(keyrow::Queue& queue, std::size_t workers, std::size_t size)
      : size_((size + 15) / 16 * 16), own_(queue.borrow<T>(workers * size_)) {}

  [[nodiscard]] T* overflow_for(keyrow::Queue& queue, std::size_t most) const {
    return queue.borrow<T>(most > size_ ? most : 0);
  }
  [[nodiscard]] T* get(std::size_t worker, T* overflow, std::size_t offset,
                       std::size_t size) const {
    return size <= size_ ? own_ + (worker * size_) : overflow + offset;
  }

 private:
  std::size_t size_;
  T* own_;
};

template <class Job>
std::size_t longest(std::span<const Job> jobs) {
  std::size_t most = 0;
  for (const Job& job : jobs) most = std::max(most, job.count.most);
  return most;
}

}  // namespace keyrow::cpu
