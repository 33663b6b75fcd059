// Sorts by numbers that are dense enough for a bitmap. A number's rank among those present is a
// count of bits, so one counting sort by rank does the work of several radix passes.
#include "cpu/counting_sort.h"
#include "cpu/kernels/target.h"

namespace keyrow::cpu::KEYROW_TARGET {

std::size_t sort_dense(Tagged* items, std::size_t count, RankWord* bitmap, std::size_t words,
                       const Sorted& sorted) {
  const Sorted to = sorted;
  for (std::size_t w = 0; w < words; ++w) bitmap[w].bits = 0;
  const auto bit = [](std::uint32_t number)
                       KEYROW_LAMBDA { return std::uint64_t{1} << (number % 64); };
  in_steps(0, count, [=]<std::size_t... K>(std::index_sequence<K...>, std::size_t i) KEYROW_LAMBDA {
    const std::uint32_t numbers[] = {items[i + K].number...};
    ((bitmap[numbers[K] / 64].bits |= bit(numbers[K])), ...);
  });
  std::uint32_t distinct = 0;
  for (std::size_t w = 0; w < words; ++w) {
    bitmap[w].before = distinct;
    distinct += std::popcount(bitmap[w].bits);
  }

  const auto rank_of = [=](std::uint32_t number) KEYROW_LAMBDA -> std::uint32_t {
    return bitmap[number / 64].before + std::popcount(bitmap[number / 64].bits & (bit(number) - 1));
  };
  if (distinct == count) {  // Each rank is then a place.
    in_steps(0, count,
             [=]<std::size_t... K>(std::index_sequence<K...>, std::size_t i) KEYROW_LAMBDA {
               const std::uint32_t ranks[] = {rank_of(items[i + K].number)...};
               const Tagged step[] = {items[i + K]...};
               ((to.numbers[ranks[K]] = step[K].number, to.tags[ranks[K]] = step[K].tag), ...);
             });
    for (std::uint32_t rank = 0; rank < distinct; ++rank) to.starts[rank] = rank;
    return distinct;
  }

  __builtin_memset(to.starts, 0, distinct * sizeof(std::uint32_t));
  in_steps(0, count, [=]<std::size_t... K>(std::index_sequence<K...>, std::size_t i) KEYROW_LAMBDA {
    const std::uint32_t numbers[] = {items[i + K].number...};
    const std::uint32_t ranks[] = {rank_of(numbers[K])...};
    ((items[i + K].number = ranks[K], to.numbers[ranks[K]] = numbers[K], ++to.starts[ranks[K]]),
     ...);
  });
  for (std::uint32_t rank = 0, end = 0; rank < distinct; ++rank) {
    to.starts[rank] = end += to.starts[rank];
  }
  // From the back, so that each end becomes a start.
  in_steps(0, count, [=]<std::size_t... K>(std::index_sequence<K...>, std::size_t i) KEYROW_LAMBDA {
    const Tagged step[] = {items[count - 1 - i - K]...};
    const std::uint32_t places[] = {--to.starts[step[K].number]...};
    ((to.tags[places[K]] = step[K].tag), ...);
  });
  return distinct;
}

}  // namespace keyrow::cpu::KEYROW_TARGET
