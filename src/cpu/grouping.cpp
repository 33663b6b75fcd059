// Brings the terms of each slot together: they are dealt by slot, and each partition is radix
// sorted.
#include <numeric>

#include "cpu/partitions.h"
#include "cpu/queue.h"

namespace keyrow::cpu {
namespace {

using Item = std::uint64_t;  // The slot, above the term's position or source.

// The number of partitions, and so the order of the result, follows from the batch alone.
constexpr std::size_t partition_size = 4096;
constexpr std::size_t largest_whole_batch = 16384;
constexpr unsigned widest_digit = 12;

// Runs of 2^5 slots go to the partitions in turn. Runs keep memory access local, and turns spread
// out the popular slots, which tend to be the first ones.
constexpr unsigned run_bits = 5;

Slot slot_of(Item item) { return static_cast<Slot>(item >> 32); }

class Grouping {
 public:
  Grouping(Queue& queue, const Group& job, std::size_t pieces, const TaskMemory<Item>& memory)
      : job_(job) {
    const std::size_t most = job.count.most;
    if (job.starts == nullptr) job_.starts = queue.borrow<std::uint32_t>(most + 1);
    if (most <= largest_whole_batch) return;
    partitions_ = {queue, most, pieces, partition_bits(most, partition_size)};
    sorted_ = queue.borrow<Item>(most);
    overflow_ = memory.overflow_for(queue, most);
    firsts_ = queue.borrow<std::uint32_t>(partitions() + 1);
  }

  [[nodiscard]] std::size_t partitions() const { return partitions_.count(); }

  void deal(const Piece& piece) const {
    if (partitions() == 1) return;
    const std::size_t begin = piece.begin(job_.count.get());
    partitions_.deal(piece.number, begin, piece.end(job_.count.get()) - begin, items_from(begin),
                     [](Item item) { return slot_of(item) >> run_bits; });
  }

  // A batch that is one partition is listed at once. The others first count their slots.
  void sort(const Piece& piece, const TaskMemory<Item>& memory) const {
    if (partitions() == 1) {
      const std::size_t size = job_.count.get();
      Item* const own = memory.get(piece.worker, nullptr, 0, 2 * size);
      radix_sort([&](const auto& visit) { visit(size, items_from(0)); }, {own, size}, own + size);
      return finish(list(keyed({own, size}), size, 0));
    }
    const auto [offset, size] = partitions_.extent(piece.number);
    const auto each_run = [&](const auto& visit) {
      partitions_.each_run(piece.number, [&](std::size_t, std::span<const Item> run) {
        visit(run.size(), [items = run.data()](std::size_t i) { return items[i]; });
      });
    };
    radix_sort(each_run, {sorted_ + offset, size},
               memory.get(piece.worker, overflow_, offset, size));
    const auto items = keyed({sorted_ + offset, size});
    std::uint32_t distinct = items.empty() ? 0 : 1;
    for (std::size_t i = 1; i < items.size(); ++i)
      distinct += static_cast<unsigned>(slot_of(items[i]) != slot_of(items[i - 1]));
    firsts_[piece.number + 1] = distinct;
  }

  void total() const {
    if (partitions() == 1) return;
    firsts_[0] = 0;
    std::partial_sum(firsts_, firsts_ + partitions() + 1, firsts_);
    finish(firsts_[partitions()]);
  }

  void list(const Piece& piece) const {
    if (partitions() == 1) return;
    const auto [offset, size] = partitions_.extent(piece.number);
    list(keyed({sorted_ + offset, size}), offset + size, firsts_[piece.number]);
  }

 private:
  [[nodiscard]] bool needs_positions() const {
    return job_.weights != nullptr || job_.positions != nullptr;
  }

  struct Items {
    const Slot* slots;
    const std::uint32_t* sources;
    std::size_t begin;

    Item operator()(std::size_t i) const {
      return (Item{slots[begin + i]} << 32) | (sources != nullptr ? sources[begin + i] : begin + i);
    }
  };
  [[nodiscard]] Items items_from(std::size_t begin) const {
    return {job_.terms.slots, needs_positions() ? nullptr : job_.terms.sources, begin};
  }

  // Less the terms of the slots that belong to no key.
  static std::span<const Item> keyed(std::span<const Item> sorted) {
    return {
        std::ranges::partition_point(sorted, [](Item item) { return slot_of(item) < first_slot; }),
        sorted.end()};
  }

  // By the bits of the slot that do not name the partition.
  void radix_sort(const auto& each_run, std::span<Item> out, Item* spare) const {
    const unsigned skipped = partitions_.bits();
    const auto bits =
        std::max(static_cast<unsigned>(std::bit_width(job_.end - 1)), skipped + run_bits) - skipped;
    // With many more counts than items, the counts would dominate.
    const unsigned widest = std::clamp<unsigned>(std::bit_width(out.size()), 4, widest_digit);
    const unsigned passes = (bits + widest - 1) / widest;
    const unsigned width = (bits + passes - 1) / passes;
    std::uint32_t counts[1U << widest_digit];
    const std::span ends(counts, std::size_t{1} << width);
    Item* to = passes % 2 == 1 ? out.data() : spare;
    Item* from = passes % 2 == 1 ? spare : out.data();
    for (unsigned pass = 0; pass < passes; ++pass, std::swap(from, to)) {
      const auto digit_of = [skipped, shift = pass * width, mask = ends.size() - 1](Item item) {
        constexpr Slot in_run = (1U << run_bits) - 1;
        const Slot slot = slot_of(item);
        return ((((slot >> skipped) & ~in_run) | (slot & in_run)) >> shift) & mask;
      };
      if (pass == 0) {
        counting_sort(each_run, digit_of, ends, to);
      } else {
        counting_sort(
            [&](const auto& visit) {
              visit(out.size(), [from](std::size_t i) { return from[i]; });
            },
            digit_of, ends, to);
      }
    }
  }

  // Writes the segments from `first` on, for entries that end at `end`. Returns the next segment.
  std::size_t list(std::span<const Item> items, std::size_t end, std::size_t first) const {
    if (items.empty()) return first;
    const Group job = job_;
    const std::size_t begin = end - items.size();
    // Each item writes the next free place and only a new slot keeps it, so nothing branches. That
    // must stop at the last new slot, because the place after it is another thread's.
    const auto last_head = std::ranges::lower_bound(items, slot_of(items.back()), {}, slot_of);
    Slot previous = absent_slot;
    in_steps(0, last_head - items.begin() + 1,
             [&]<std::size_t... K>(std::index_sequence<K...>, std::size_t i) {
               const Slot slots[] = {slot_of(items[i + K])...};
               ((job.slots[first] = slots[K],
                 job.starts[first] = static_cast<std::uint32_t>(begin + i + K),
                 first += static_cast<std::size_t>(std::exchange(previous, slots[K]) != slots[K])),
                ...);
             });

    const auto by_entry = [&]<class T>(T* to, const T* by_position) {
      if (to == nullptr) return;
      const auto low = [](Item item) { return static_cast<std::uint32_t>(item); };
      by_position == nullptr ? std::ranges::transform(items, to + begin, low)
                             : std::ranges::transform(items, to + begin, [=](Item item) {
                                 return by_position[low(item)];
                               });
    };
    by_entry(job.sources, needs_positions() ? +job.terms.sources : nullptr);
    by_entry(job.weights, job.terms.weights);
    by_entry(job.positions, static_cast<const std::uint32_t*>(nullptr));
    return first;
  }

  void finish(std::size_t segments) const {
    *job_.total = static_cast<std::uint32_t>(segments);
    job_.starts[segments] = static_cast<std::uint32_t>(job_.count.get());
  }

  Group job_;
  Partitions<Item> partitions_;
  Item* sorted_ = nullptr;
  Item* overflow_ = nullptr;
  std::uint32_t* firsts_ = nullptr;  // Of each partition's segments.
};

}  // namespace

void Queue::record(std::span<const Group> jobs) {
  const Tasks pieces(*this, jobs, [](const Group& job) { return 2 * job.count.most; });
  const std::size_t most = longest(jobs);
  const TaskMemory<Item> memory(*this, pieces.most_workers(),
                                2 * std::min(most, largest_whole_batch));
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
