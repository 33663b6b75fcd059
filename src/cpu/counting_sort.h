// One stable pass of a radix sort.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <span>
#include <utility>

namespace keyrow::cpu {

// Calls step(Count, i) over [begin, end), where Count is 8 for as long as that fits and then 1.
// A step does all its loads before its stores: where a store's address is itself loaded, virtual
// machines commonly make later loads wait for it.
template <class F>
[[gnu::always_inline]] inline void in_steps(std::size_t begin, std::size_t end, const F& step) {
  for (; begin + 8 <= end; begin += 8) step(std::make_index_sequence<8>{}, begin);
  for (; begin < end; ++begin) step(std::make_index_sequence<1>{}, begin);
}

// The items go to `out` in the order of digit_of(item), and `ends` gets where each digit's end.
template <class Item>
void counting_sort(std::size_t count, auto item_at, auto digit_of, std::span<std::uint32_t> ends,
                   Item* out) {
  std::ranges::fill(ends, 0);
  std::uint32_t* const next = ends.data();
  in_steps(0, count, [=]<std::size_t... K>(std::index_sequence<K...>, std::size_t i) {
    const std::size_t digits[] = {digit_of(item_at(i + K))...};
    (++next[digits[K]], ...);
  });
  std::uint32_t total = 0;
  for (std::uint32_t& size : ends) total += std::exchange(size, total);
  // GCC would give each field of an item a register, and run out of them.
  using Whole = std::conditional_t<sizeof(Item) == 8, std::uint64_t, Item>;
  const bool leaves_cache = count * sizeof(Item) > (std::size_t{1} << 18);
  in_steps(0, count, [=]<std::size_t... K>(std::index_sequence<K...>, std::size_t i) {
    const Whole items[] = {std::bit_cast<Whole>(item_at(i + K))...};
    const std::size_t digits[] = {digit_of(std::bit_cast<Item>(items[K]))...};
    const std::uint32_t places[] = {next[digits[K]]++...};
    // The hardware cannot follow this many streams.
    if (leaves_cache) (__builtin_prefetch(out + places[K] + (128 / sizeof(Item)), 1), ...);
    (std::memcpy(out + places[K], &items[K], sizeof(Item)), ...);
  });
}

}  // namespace keyrow::cpu
