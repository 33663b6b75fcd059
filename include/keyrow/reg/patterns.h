// Ascend's fixed mask patterns.
#pragma once

#include <array>

#include "keyrow/reg/compare.h"
#include "keyrow/reg/memory.h"

namespace keyrow::reg::inline KEYROW_TARGET::core {

// vlN is the lowest N lanes, and its value is N. everyN is the lanes whose number N divides.
enum class mask_pattern : std::uint8_t {
  none = 0,
  vl1 = 1,
  vl2 = 2,
  vl3 = 3,
  vl4 = 4,
  vl8 = 8,
  vl16 = 16,
  vl32 = 32,
  vl64 = 64,
  vl128 = 128,
  all = 129,
  half = 130,
  quarter = 131,
  every3 = 132,
  every4 = 133,
};

namespace detail {

template <class Flag, std::size_t N, std::size_t Step>
inline constexpr auto every_nth = [] {
  std::array<Flag, N> flags{};
  for (std::size_t i = 0; i < N; i += Step) flags[i] = 1;
  return flags;
}();

template <mask_pattern P, std::size_t Size, std::size_t N>
KEYROW_INLINE predicate<Size, N> pattern(predicate<Size, N>) {
  using Result = predicate<Size, N>;
  if constexpr (P == mask_pattern::every3 || P == mask_pattern::every4) {
    constexpr std::size_t step = P == mask_pattern::every3 ? 3 : 4;
    return load<N>(every_nth<hwy::UnsignedFromSize<Size>, N, step>.data()) == 1;
  } else if constexpr (P == mask_pattern::half || P == mask_pattern::quarter) {
    return Result::lowest(P == mask_pattern::half ? N / 2 : N / 4);
  } else {
    return Result::lowest(P == mask_pattern::all ? N : static_cast<std::size_t>(P));
  }
}

}  // namespace detail
}  // namespace keyrow::reg::inline KEYROW_TARGET::core
