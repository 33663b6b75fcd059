// A stable radix sort by row. Besides finding duplicates, it makes the update walk the table in
// address order, which is what pays for it.
#include "table/cpu/grouping.h"

#include <bit>
#include <numeric>
#include <tuple>

#include "keyrow/runtime.h"
#include "runtime/parallel.h"

namespace keyrow::cpu {
namespace {

using Item = std::uint64_t;

// The first pass deals items by their top bits into piles of about this size. Each pile is then
// sorted by one thread within its cache, so threads rarely write to the same line.
constexpr std::size_t pile_size = 4096;
constexpr unsigned widest_digit = 12;

Row row_of(Item item) { return static_cast<Row>(item >> 32); }

unsigned bits_in(std::size_t value) { return static_cast<unsigned>(std::bit_width(value)); }

unsigned pile_bits(std::size_t batch) { return std::min(bits_in(batch / pile_size), widest_digit); }

// Each thread's counts take whole cache lines, and two at least.
constexpr std::size_t counts_stride(unsigned width) {
  return std::size_t{1} << std::max(width, 5U);
}

// Calls body(thread, begin, end) on one slice of [0, size) for each thread.
template <class F>
void each_slice(std::size_t threads, std::size_t size, const F& body) {
  parallel_tasks(threads,
                 [&](std::size_t t) { body(t, size * t / threads, size * (t + 1) / threads); });
}

// A counting sort of source(0) and on into `out`. Returns where each digit's items end.
template <class Source>
std::span<const std::uint32_t> sort_by_digit(Source source, std::span<Item> out, unsigned shift,
                                             unsigned width, std::size_t threads,
                                             std::uint32_t* counts) {
  const std::size_t bins = std::size_t{1} << width;
  const auto each_item = [&](auto pass) {
    each_slice(threads, out.size(), [&](std::size_t t, std::size_t begin, std::size_t end) {
      // Local copies, which the loop's stores cannot alias.
      const auto [read, use, from, mask] = std::tuple(source, pass, shift, bins - 1);
      std::uint32_t* const mine = counts + (t * counts_stride(width));
      for (std::size_t i = begin; i < end; ++i) {
        const Item item = read(i);
        use(item, mine[((item >> 32) >> from) & mask]);
      }
    });
  };
  std::fill_n(counts, threads * counts_stride(width), 0);
  each_item([](Item, std::uint32_t& count) { ++count; });
  std::uint32_t total = 0;
  for (std::size_t bin = 0; bin < bins; ++bin) {
    for (std::size_t t = 0; t < threads; ++t)
      total += std::exchange(counts[(t * counts_stride(width)) + bin], total);
  }
  each_item([to = out.data()](Item item, std::uint32_t& next) { to[next++] = item; });
  return {counts + ((threads - 1) * counts_stride(width)), bins};
}

}  // namespace

Grouping::Grouping(std::size_t batch)
    : threads_(std::clamp<std::size_t>(batch / (2 * pile_size), 1, num_threads())),
      items_(batch),
      spare_(batch),
      counts_(threads_ * counts_stride(pile_bits(batch))),
      rows_(batch),
      starts_(batch + 1),
      positions_(batch) {}

void Grouping::group(std::span<const Row> batch) noexcept {
  const unsigned bits = bits_in(std::reduce(batch.begin(), batch.end(), Row{0}, std::bit_or()));
  const unsigned top = std::min(pile_bits(batch.size()), bits);
  const unsigned rest = bits - top;
  // A digit has about as many values as a pile has items at most, or the counts would dominate.
  const unsigned widest = std::clamp(bits_in(batch.size()), 4U, widest_digit);
  const unsigned passes = (rest + widest - 1) / widest;

  const std::span<Item> buffers[] = {items_, spare_};
  const auto ends =
      sort_by_digit([rows = batch.data()](std::size_t i) { return (Item{rows[i]} << 32) | i; },
                    buffers[0], rest, top, threads_, counts_.data());
  const auto sort_pile = [&](std::size_t pile) {
    const std::size_t begin = pile == 0 ? 0 : ends[pile - 1];
    std::uint32_t counts[counts_stride(widest_digit)];
    for (unsigned pass = 0; pass < passes && begin != ends[pile]; ++pass) {
      const unsigned width = (rest + passes - 1) / passes;
      sort_by_digit([from = &buffers[pass % 2][begin]](std::size_t i) { return from[i]; },
                    buffers[1 - (pass % 2)].subspan(begin, ends[pile] - begin), pass * width, width,
                    1, counts);
    }
  };
  parallel_tasks(ends.size(), sort_pile);

  const std::span<const Item> sorted = buffers[passes % 2];
  split({std::ranges::partition_point(sorted, [](Item item) { return row_of(item) == absent_row; }),
         sorted.end()});
}

void Grouping::split(std::span<const Item> sorted) noexcept {
  const auto row_before = [=](std::size_t i) {
    return i == 0 ? absent_row : row_of(sorted[i - 1]);
  };

  each_slice(threads_, sorted.size(), [&](std::size_t t, std::size_t begin, std::size_t end) {
    std::uint32_t groups = 0;
    Row previous = row_before(begin);
    for (std::size_t i = begin; i < end; ++i) {
      positions_[i] = static_cast<std::uint32_t>(sorted[i]);
      groups += static_cast<std::uint32_t>(row_of(sorted[i]) != previous);
      previous = row_of(sorted[i]);
    }
    counts_[t + 1] = groups;
  });
  counts_[0] = 0;
  std::partial_sum(counts_.data(), counts_.data() + threads_ + 1, counts_.data());
  count_ = counts_[threads_];

  each_slice(threads_, sorted.size(), [&](std::size_t t, std::size_t begin, std::size_t) {
    // Each item writes the next free group and only a new row keeps it, so nothing branches.
    Row previous = row_before(begin);
    const std::size_t last = counts_[t + 1];
    for (std::size_t group = counts_[t], i = begin; group < last; ++i) {
      const Row row = row_of(sorted[i]);
      rows_[group] = row;
      starts_[group] = static_cast<std::uint32_t>(i);
      group += static_cast<std::size_t>(row != previous);
      previous = row;
    }
  });
  starts_[count_] = static_cast<std::uint32_t>(sorted.size());
}

}  // namespace keyrow::cpu
