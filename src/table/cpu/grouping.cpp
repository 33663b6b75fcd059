// A stable radix sort by row. Besides finding duplicates, it makes the update walk the table in
// address order, which is what pays for it.
#include "table/cpu/grouping.h"

#include <bit>
#include <numeric>

#include "keyrow/runtime.h"
#include "runtime/parallel.h"

namespace keyrow::cpu {
namespace {

using Item = std::uint64_t;

constexpr std::size_t sort_grain = 8192;

Row row_of(Item item) { return static_cast<Row>(item >> 32); }

// A digit has no more values than the batch has items, or clearing the counts would dominate.
unsigned widest_digit(std::size_t batch) {
  return std::clamp(static_cast<unsigned>(std::bit_width(batch)), 4U, 11U);
}

// Calls body(thread, begin, end) on one slice of [0, size) for each thread.
template <class F>
void each_slice(std::size_t threads, std::size_t size, const F& body) {
  parallel_tasks(threads, [&](std::size_t t) { body(t, size * t / threads, size * (t + 1) / threads); });
}

template <class Source>
void sort_by_digit(const Source& source, std::span<Item> out, unsigned shift, unsigned width,
                   std::size_t threads, std::uint32_t* counts) {
  const std::size_t bins = std::size_t{1} << width;
  const auto digit = [shift, bins](Item item) { return (item >> (32 + shift)) & (bins - 1); };
  each_slice(threads, out.size(), [=](std::size_t t, std::size_t begin, std::size_t end) {
    std::uint32_t* const mine = counts + (t * bins);
    std::fill_n(mine, bins, 0);
    for (std::size_t i = begin; i < end; ++i) ++mine[digit(source(i))];
  });
  std::uint32_t total = 0;
  for (std::size_t bin = 0; bin < bins; ++bin) {
    for (std::size_t t = 0; t < threads; ++t) total += std::exchange(counts[(t * bins) + bin], total);
  }
  each_slice(threads, out.size(), [=](std::size_t t, std::size_t begin, std::size_t end) {
    // Local copies, which the stores below cannot alias.
    const auto read = source;
    const auto digit_of = digit;
    Item* const to = out.data();
    std::uint32_t* const mine = counts + (t * bins);
    for (std::size_t i = begin; i < end; ++i) {
      const Item item = read(i);
      to[mine[digit_of(item)]++] = item;
    }
  });
}

}  // namespace

Grouping::Grouping(std::size_t batch)
    : threads_(std::clamp<std::size_t>(batch / sort_grain, 1, num_threads())),
      items_{Buffer<Item>(batch), Buffer<Item>(batch)},
      counts_(threads_ << widest_digit(batch)),
      lists_{Buffer<Row>(batch), Buffer<Row>(batch + 1), Buffer<Row>(batch)},
      rows_(lists_[0].data()),
      starts_(lists_[1].data()) {}

void Grouping::group(std::span<const Row> batch) noexcept {
  const Row used_bits = std::reduce(batch.begin(), batch.end(), Row{1}, std::bit_or());
  const auto bits = static_cast<unsigned>(std::bit_width(used_bits));
  const unsigned passes = (bits + widest_digit(batch.size()) - 1) / widest_digit(batch.size());
  const unsigned width = (bits + passes - 1) / passes;

  std::span<Item> sorted(items_[0].data(), batch.size());
  std::span<Item> spare(items_[1].data(), batch.size());
  sort_by_digit([rows = batch.data()](std::size_t i) { return (Item{rows[i]} << 32) | i; }, sorted, 0,
                width, threads_, counts_.data());
  for (unsigned pass = 1; pass < passes; ++pass) {
    sort_by_digit([items = sorted.data()](std::size_t i) { return items[i]; }, spare, pass * width,
                  width, threads_, counts_.data());
    std::swap(sorted, spare);
  }
  split({std::ranges::partition_point(sorted, [](Item item) { return row_of(item) == absent_row; }),
         sorted.end()});
}

void Grouping::split(std::span<const Item> sorted) noexcept {
  positions_ = {lists_[2].data(), sorted.size()};
  const auto row_before = [=](std::size_t i) { return i == 0 ? absent_row : row_of(sorted[i - 1]); };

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
