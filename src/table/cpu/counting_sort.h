// One stable pass of a radix sort.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>

#include "runtime/parallel.h"

namespace keyrow::cpu {

// Each thread's counts take whole cache lines, and two at least.
constexpr std::size_t counts_per_thread(unsigned digit_bits) {
  return std::size_t{1} << std::max(digit_bits, 5U);
}

// Calls step(Count, i) over [begin, end), where Count is 8 for as long as that fits and then 1.
// A step does all its loads before its stores: where a store's address is itself loaded, virtual
// machines commonly make later loads wait for it.
template <class F>
[[gnu::always_inline]] inline void in_steps(std::size_t begin, std::size_t end, const F& step) {
  for (; begin + 8 <= end; begin += 8) step(std::make_index_sequence<8>{}, begin);
  for (; begin < end; ++begin) step(std::make_index_sequence<1>{}, begin);
}

// Puts item_at(i) into `out` in the order of digit_at(i). Returns where each digit's items end.
template <class Item, class ItemAt, class DigitAt>
std::span<const std::uint32_t> counting_sort(ItemAt item_at, DigitAt digit_at, unsigned digit_bits,
                                             std::span<Item> out, std::size_t threads,
                                             std::uint32_t* counts) {
  const std::size_t stride = counts_per_thread(digit_bits);
  const auto each_slice = [&](auto step) {
    parallel_tasks(threads, [&](std::size_t t) {
      // The step is copied, so that its stores cannot alias what it has captured.
      in_steps(out.size() * t / threads, out.size() * (t + 1) / threads,
               [step, mine = counts + (t * stride)](auto lanes, std::size_t i) {
                 step(lanes, i, mine);
               });
    });
  };

  std::fill_n(counts, threads * stride, 0);
  each_slice([=]<std::size_t... K>(std::index_sequence<K...>, std::size_t i, std::uint32_t* count) {
    const std::size_t digits[] = {digit_at(i + K)...};
    (++count[digits[K]], ...);
  });
  const std::size_t digits = std::size_t{1} << digit_bits;
  std::uint32_t total = 0;
  for (std::size_t digit = 0; digit < digits; ++digit) {
    for (std::size_t t = 0; t < threads; ++t)
      total += std::exchange(counts[(t * stride) + digit], total);
  }
  each_slice([=, to = out.data()]<std::size_t... K>(std::index_sequence<K...>, std::size_t i,
                                                    std::uint32_t* next) {
    const Item items[] = {item_at(i + K)...};
    const std::size_t digits[] = {digit_at(i + K)...};
    const std::uint32_t places[] = {next[digits[K]]++...};
    // Another core last read these lines, and the hardware cannot follow this many streams.
    if (threads > 1) (__builtin_prefetch(to + places[K] + 16, 1), ...);
    ((to[places[K]] = items[K]), ...);
  });
  return {counts + ((threads - 1) * stride), digits};
}

}  // namespace keyrow::cpu
