#include "table/cpu/grouping.h"

#include <bit>
#include <numeric>

#include "keyrow/runtime.h"
#include "table/cpu/counting_sort.h"

namespace keyrow::cpu {
namespace {

using Item = std::uint64_t;

constexpr std::size_t pile_size = 4096;  // The average to aim for.
constexpr std::size_t largest_private_pile = 4 * pile_size;
constexpr unsigned widest_digit = 12;

// Runs of about this many floats of the table go to the piles in turn. Runs keep memory access
// local, and turns spread out the popular rows, which tend to be the first ones.
constexpr std::size_t run_floats = 1024;

std::uint32_t key_of(Item item) { return static_cast<std::uint32_t>(item >> 32); }
std::uint32_t low_bits(unsigned count) { return (std::uint32_t{1} << count) - 1; }
unsigned bits_in(std::size_t value) { return static_cast<unsigned>(std::bit_width(value)); }

unsigned pile_bits_for(std::size_t size, std::size_t dim) {
  const std::size_t for_threads = range_count(size, plan_for(Operation::update, dim).grain);
  return std::min(bits_in(std::max(size / pile_size, for_threads - 1)), widest_digit);
}

// Sorts by key, and returns whichever of the three arrays holds the result.
std::span<const Item> radix_sort(std::span<const Item> items, Item* to, Item* spare) {
  const unsigned bits =
      bits_in(key_of(std::reduce(items.begin(), items.end(), Item{0}, std::bit_or())));
  // With many more counts than items, the counts would dominate.
  const unsigned widest = std::clamp(bits_in(items.size()), 4U, widest_digit);
  const unsigned passes = (bits + widest - 1) / widest;
  for (unsigned pass = 0; pass < passes; ++pass) {
    const unsigned width = (bits + passes - 1) / passes;
    const Item* const from = items.data();
    std::uint32_t counts[counts_per_thread(widest_digit)];
    counting_sort([from](std::size_t i) { return from[i]; },
                  [from, shift = 32 + (pass * width), mask = low_bits(width)](std::size_t i) {
                    return (from[i] >> shift) & mask;
                  },
                  width, std::span(to, items.size()), 1, counts);
    items = {to, items.size()};
    std::swap(to, spare);
  }
  return items;
}

// Lists each distinct key and where it starts, and returns their number.
std::size_t find_starts(std::span<const Item> sorted, std::uint32_t* keys, std::uint32_t* starts) {
  std::size_t count = 0;
  std::uint64_t previous = ~std::uint64_t{0};
  in_steps(0, sorted.size(), [&]<std::size_t... K>(std::index_sequence<K...>, std::size_t i) {
    const std::uint32_t step[] = {key_of(sorted[i + K])...};
    // Each item writes the next free place and only a new key keeps it, so nothing branches.
    ((keys[count] = step[K], starts[count] = static_cast<std::uint32_t>(i + K),
      count += static_cast<std::size_t>(std::exchange(previous, step[K]) != step[K])),
     ...);
  });
  starts[count] = static_cast<std::uint32_t>(sorted.size());
  return count;
}

bool is_detailed(const Terms& terms) {
  return terms.weights != nullptr || terms.winners != nullptr;
}

}  // namespace

Grouping::Grouping(std::size_t size, std::size_t dim, bool detailed)
    : run_bits_(bits_in(std::max<std::size_t>(run_floats / dim / 2, first_row - 1))),
      pile_bits_(pile_bits_for(size, dim)),
      workers_(std::min<std::size_t>(piles(), num_threads())),
      dealers_(std::clamp<std::size_t>(size / (2 * pile_size), 1, workers_)),
      private_size_(std::min(size + 1, largest_private_pile)),
      dealt_(size),
      counts_(dealers_ * counts_per_thread(pile_bits_)),
      sorted_((workers_ * private_size_) + size + piles()),
      spare_(sorted_.size()),
      rows_(sorted_.size()),
      starts_(sorted_.size()),
      payloads_(sorted_.size()),
      sources_(detailed ? sorted_.size() : 0),
      weights_(sources_.size()) {}

Grouping::Grouping(const Terms& terms, std::size_t dim)
    : Grouping(terms.rows.size(), dim, is_detailed(terms)) {
  deal(terms);
}

void Grouping::deal(const Terms& terms) noexcept {
  terms_ = terms;
  const Row* const rows = terms.rows.data();
  const std::uint32_t* const sources = is_detailed(terms) ? nullptr : terms.sources;
  const auto item_at = [=, in_run = low_bits(run_bits_), pile_bits = pile_bits_](std::size_t i) {
    const Item key = ((rows[i] >> pile_bits) & ~in_run) | (rows[i] & in_run);
    return (key << 32) | (sources != nullptr ? sources[i] : i);
  };
  const auto pile_at = [rows, shift = run_bits_, mask = low_bits(pile_bits_)](std::size_t i) {
    return (rows[i] >> shift) & mask;
  };
  ends_ = counting_sort(item_at, pile_at, pile_bits_, std::span<Item>(dealt_), dealers_,
                        counts_.data());
}

Groups Grouping::sort(std::size_t pile, std::size_t worker, bool keep) noexcept {
  const std::size_t begin = pile == 0 ? 0 : ends_[pile - 1];
  const std::size_t size = ends_[pile] - begin;
  // A pile needs one place more than its size, for the end of its last segment.
  const std::size_t at = !keep && size < private_size_ ? worker * private_size_
                                                       : (workers_ * private_size_) + begin + pile;

  auto sorted = radix_sort({dealt_.data() + begin, size}, &sorted_[at], &spare_[at]);
  if (pile == 0) {  // The first run has the rows that belong to no key.
    sorted = {
        std::ranges::partition_point(sorted, [](Item item) { return key_of(item) < first_row; }),
        sorted.end()};
  }
  const std::span rows(&rows_[at], find_starts(sorted, &rows_[at], &starts_[at]));
  std::ranges::transform(rows, rows.begin(),
                         [in_run = low_bits(run_bits_), shift = pile_bits_,
                          pile_part = static_cast<Row>(pile << run_bits_)](Row key) {
                           return ((key & ~in_run) << shift) | pile_part | (key & in_run);
                         });
  const std::span payloads(&payloads_[at], sorted.size());
  std::ranges::transform(sorted, payloads.begin(),
                         [](Item item) { return static_cast<std::uint32_t>(item); });

  Segments segments{.source = {terms_.values},
                    .rows = payloads.data(),
                    .entries = payloads.size(),
                    .starts = &starts_[at]};
  if (is_detailed(terms_)) {
    const auto by_position = [&](const auto* from, auto* to) {
      std::ranges::transform(payloads, to,
                             [from](std::uint32_t position) { return from[position]; });
      return to;
    };
    if (terms_.sources != nullptr) segments.rows = by_position(terms_.sources, &sources_[at]);
    if (terms_.weights != nullptr) segments.weights = by_position(terms_.weights, &weights_[at]);
    segments.winners = terms_.winners;
    segments.names = payloads.data();
  }
  return {.rows = rows, .terms = segments};
}

}  // namespace keyrow::cpu
