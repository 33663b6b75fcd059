// Loads and stores through plain pointers, which need no alignment beyond their type's.
#pragma once

#include "keyrow/reg/register.h"

namespace keyrow::reg::inline KEYROW_TARGET::core {

template <std::size_t N, class T>
KEYROW_INLINE basic_reg<T, N> load(const T* from) {
  using R = basic_reg<T, N>;
  return R::from_parts([&](std::size_t i) KEYROW_LAMBDA {
    return hn::LoadU(typename R::tag{}, from + (i * R::part_lanes));
  });
}

// Reads at most `count` elements. The other lanes are zero, and the mask is full.
template <std::size_t N, class T>
KEYROW_INLINE basic_reg<T, N> load(const T* from, std::size_t count) {
  using R = basic_reg<T, N>;
  if (count >= N) [[likely]]
    return load<N>(from);
  return R::from_parts([&](std::size_t i) KEYROW_LAMBDA {
    return hn::LoadN(typename R::tag{}, from + std::min(count, i * R::part_lanes),
                     R::mask_type::share(count, i));
  });
}

// Memory under masked-off lanes is neither read nor written.
template <class T, std::size_t N>
KEYROW_INLINE void store(T* to, const basic_reg<T, N>& value) {
  using R = basic_reg<T, N>;
  using M = typename R::mask_type;
  const typename R::tag d;
  detail::each_part<R::parts>([&](std::size_t i) KEYROW_LAMBDA {
    T* const at = to + (i * R::part_lanes);
    if (value.mask.known_full()) [[likely]] {
      hn::StoreU(value.reg[i], d, at);
    } else if (value.mask.prefix != M::irregular) {
      hn::StoreN(value.reg[i], d, at, M::share(value.mask.prefix, i));
    } else {
      T lanes[R::part_lanes];
      hn::StoreU(value.reg[i], d, lanes);
      auto active = hn::BitsFromMask(typename M::tag{}, value.mask.part[i]);
      for (; active != 0; active &= active - 1) {
        at[std::countr_zero(active)] = lanes[std::countr_zero(active)];
      }
    }
  });
}

}  // namespace keyrow::reg::inline KEYROW_TARGET::core
