// Conversions between element types.
#pragma once

#include "keyrow/reg/register.h"

namespace keyrow::reg::inline KEYROW_TARGET::core {

// The same bits as another type of the same size, in every lane.
template <class U, class T, std::size_t N>
  requires(sizeof(U) == sizeof(T))
KEYROW_INLINE basic_reg<U, N> bit_cast(const basic_reg<T, N>& a) {
  using R = basic_reg<U, N>;
  R out = R::from_parts([&](std::size_t i)
                            KEYROW_LAMBDA { return hn::BitCast(typename R::tag{}, a.reg[i]); });
  out.mask = a.mask;
  return out;
}

}  // namespace keyrow::reg::inline KEYROW_TARGET::core
