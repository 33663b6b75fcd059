// Brings the terms of each slot together: they are dealt by slot, and each partition is sorted.
#include <numeric>

#include "cpu/kernels.h"
#include "cpu/partitions.h"
#include "cpu/queue.h"

namespace keyrow::cpu {
namespace {

// The number of partitions, and so the order of the result, follows from the batch alone.
constexpr std::size_t partition_size = 4096;
constexpr std::size_t largest_whole_batch = 16384;
constexpr unsigned widest_digit = 12;
constexpr std::size_t largest_bitmap = 16384;  // Words.

// Runs of 2^5 slots go to the partitions in turn. Runs keep memory access local, and turns spread
// out the popular slots, which tend to be the first ones.
constexpr unsigned run_bits = 5;
constexpr Slot in_run = (1U << run_bits) - 1;
static_assert(ascending_slots <= in_run + 1);

// As Kernels::sort_dense, for any numbers below `end`. `spare` is as long as the items.
std::size_t radix_sort(std::span<Tagged> items, std::size_t end, Tagged* spare, const Sorted& to) {
  // With many more counts than items, the counts would dominate.
  const unsigned widest = std::clamp<unsigned>(std::bit_width(items.size()), 4, widest_digit);
  const unsigned bits = std::bit_width(end - 1);
  const unsigned passes = (bits + widest - 1) / widest;
  const unsigned width = (bits + passes - 1) / passes;
  std::uint32_t counts[1U << widest_digit];
  Tagged* from = items.data();
  for (unsigned shift = 0; shift < bits; shift += width, std::swap(from, spare)) {
    counting_sort(
        items.size(), [from](std::size_t i) { return from[i]; },
        [shift, mask = (1U << width) - 1](Tagged item) { return (item.number >> shift) & mask; },
        {counts, 1UZ << width}, spare);
  }
  // Each item writes the next free place and only a new number keeps it, so nothing branches.
  std::size_t distinct = 0;
  std::uint64_t previous = end;
  in_steps(0, items.size(), [&, to]<std::size_t... K>(std::index_sequence<K...>, std::size_t i) {
    const Tagged step[] = {from[i + K]...};
    ((to.tags[i + K] = step[K].tag, to.numbers[distinct] = step[K].number,
      to.starts[distinct] = static_cast<std::uint32_t>(i + K),
      distinct += std::size_t{std::exchange(previous, step[K].number) != step[K].number}),
     ...);
  });
  return distinct;
}

struct Workspace {
  TaskMemory<Tagged> items;
  TaskMemory<RankWord> bitmap;
};

// Within its partition, a slot goes by a shorter number.
class Grouping {
 public:
  Grouping(Queue& queue, const Group& job, std::size_t pieces, const Workspace& memory)
      : job_(job) {
    const std::size_t most = job.count.most;
    if (job.starts == nullptr) job_.starts = queue.borrow<std::uint32_t>(most + 1);
    std::uint32_t* const tags = needs_positions() ? job.positions : job.sources;
    sorted_ = {job.slots, job_.starts, tags != nullptr ? tags : queue.borrow<std::uint32_t>(most)};
    if (most <= largest_whole_batch) return;
    partitions_ = {queue, most, pieces, partition_bits(most, partition_size)};
    sorted_.numbers = queue.borrow<Slot>(most);
    sorted_.starts = queue.borrow<std::uint32_t>(most);
    overflow_ = memory.items.overflow_for(queue, 2 * most);
    firsts_ = queue.borrow<std::uint32_t>(partitions() + 1);
  }

  [[nodiscard]] std::size_t partitions() const { return partitions_.count(); }

  void deal(const Piece& piece) const {
    if (partitions() == 1) return;
    const std::size_t begin = piece.begin(job_.count.get());
    with_items(begin, [&](const auto& item_at) {
      partitions_.deal(
          piece.number, begin, piece.end(job_.count.get()) - begin, item_at,
          [](Tagged item) { return item.number >> run_bits; },
          [](Tagged item) { return item.number >= first_slot; });
    });
  }

  // Writes the partition's entries, and leaves its segments at the place of its first entry.
  void sort(const Piece& piece, const Workspace& memory) const {
    const auto [offset, size] = extent(piece);
    const std::span items(memory.items.get(piece.worker, overflow_, 2 * offset, 2 * size), size);
    gather(piece.number, items);
    const Sorted to{sorted_.numbers + offset, sorted_.starts + offset, sorted_.tags + offset};
    const std::size_t end = (((job_.end - 1) >> partitions_.bits()) | in_run) + 1;
    const std::size_t words = (end + 63) / 64;
    std::size_t distinct = 0;
    if (words <= std::min(4 * size, largest_bitmap)) {
      RankWord* const bitmap = memory.bitmap.get(piece.worker, nullptr, 0, words);
      distinct = kernels().sort_dense(items.data(), size, bitmap, words, to);
    } else if (size != 0) {
      distinct = radix_sort(items, end, items.data() + size, to);
    }
    if (needs_positions()) {
      look_up(job_.weights, job_.terms.weights, offset, size);
      look_up(job_.sources, job_.terms.sources, offset, size);
    }

    // The slots that belong to no key get no segment. Dealing has already left them out.
    std::size_t skip = 0;
    while (piece.number == 0 && skip < distinct && to.numbers[skip] < first_slot) ++skip;
    std::shift_left(to.numbers, to.numbers + distinct, static_cast<std::ptrdiff_t>(skip));
    std::shift_left(to.starts, to.starts + distinct, static_cast<std::ptrdiff_t>(skip));
    if (partitions() == 1) return finish(distinct - skip, size);
    firsts_[piece.number + 1] = static_cast<std::uint32_t>(distinct - skip);
  }

  void total() const {
    if (partitions() == 1) return;
    firsts_[0] = 0;
    std::partial_sum(firsts_, firsts_ + partitions() + 1, firsts_);
    const Extent last = partitions_.extent(partitions() - 1);
    finish(firsts_[partitions()], last.offset + last.size);
  }

  // Moves the partition's segments next to the others.
  void list(const Piece& piece) const {
    if (partitions() == 1) return;
    const auto offset = static_cast<std::uint32_t>(extent(piece).offset);
    const std::size_t first = firsts_[piece.number];
    const std::size_t count = firsts_[piece.number + 1] - first;
    std::ranges::transform(
        std::span(sorted_.numbers + offset, count), job_.slots + first,
        [bits = partitions_.bits(), middle = static_cast<Slot>(piece.number << run_bits)](Slot n) {
          return ((n & ~in_run) << bits) | middle | (n & in_run);
        });
    std::ranges::transform(std::span(sorted_.starts + offset, count), job_.starts + first,
                           [offset](std::uint32_t start) { return offset + start; });
  }

 private:
  // An item's tag is its position if more than its source is wanted.
  [[nodiscard]] bool needs_positions() const {
    return job_.weights != nullptr || job_.positions != nullptr;
  }

  void with_items(std::size_t begin, const auto& use) const {
    const Slot* const slots = job_.terms.slots + begin;
    if (needs_positions() || job_.terms.sources == nullptr) {
      return use([=](std::size_t i) { return Tagged{static_cast<Slot>(begin + i), slots[i]}; });
    }
    use([=, tags = job_.terms.sources + begin](std::size_t i) {
      return Tagged{tags[i], slots[i]};
    });
  }

  [[nodiscard]] Extent extent(const Piece& piece) const {
    return partitions() == 1 ? Extent{0, job_.count.get()} : partitions_.extent(piece.number);
  }

  void gather(std::size_t partition, std::span<Tagged> items) const {
    Tagged* to = items.data();
    if (partitions() == 1) {
      return with_items(0, [=](const auto& item_at) {
        for (std::size_t i = 0; i < items.size(); ++i) to[i] = item_at(i);
      });
    }
    partitions_.each_run(partition, [&](std::size_t, std::span<const Tagged> run) {
      to = std::ranges::transform(run, to, [bits = partitions_.bits()](Tagged item) {
             return Tagged{item.tag, ((item.number >> bits) & ~in_run) | (item.number & in_run)};
           }).out;
    });
  }

  template <class T>
  void look_up(T* by_entry, const T* by_position, std::size_t offset, std::size_t size) const {
    if (by_entry == nullptr) return;
    std::ranges::transform(std::span(sorted_.tags + offset, size), by_entry + offset,
                           [=](std::uint32_t at) { return by_position ? by_position[at] : T(at); });
  }

  void finish(std::size_t segments, std::size_t entries) const {
    *job_.total = static_cast<std::uint32_t>(segments);
    job_.starts[segments] = static_cast<std::uint32_t>(entries);
  }

  Group job_;
  Partitions<Tagged> partitions_;
  Sorted sorted_{};
  Tagged* overflow_ = nullptr;
  std::uint32_t* firsts_ = nullptr;  // Of each partition's segments.
};

}  // namespace

void Queue::record(std::span<const Group> jobs) {
  const Tasks pieces(*this, jobs, [](const Group& job) { return 2 * job.count.most; }, true);
  const std::size_t most = longest(jobs);
  const Workspace memory{{*this, pieces.most_workers(), 2 * std::min(most, largest_whole_batch)},
                         {*this, pieces.most_workers(), std::min(4 * most, largest_bitmap)}};
  const auto all = for_each_job(*this, jobs, [&](const Group& job, std::size_t j) {
    return Grouping(*this, job, pieces.pieces(j), memory);
  });
  const Tasks owners = pieces.recut(*this, [&](std::size_t j) { return all[j].partitions(); });
  then(
      [=, deals = most > largest_whole_batch] {
        if (deals) pieces.each([&](const Piece& piece) { all[piece.job].deal(piece); });
        owners.each([&](const Piece& piece) { all[piece.job].sort(piece, memory); });
        if (!deals) return;
        for (const Grouping& each : all) each.total();
        owners.each([&](const Piece& piece) { all[piece.job].list(piece); });
      },
      "group");
}

}  // namespace keyrow::cpu
