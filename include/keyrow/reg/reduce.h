// Reductions across the lanes of a register.
#pragma once

#include "keyrow/reg/register.h"

namespace keyrow::reg::inline KEYROW_TARGET::core {

// Lane 0, whatever the mask.
template <class T, std::size_t N>
KEYROW_INLINE T first_lane(const basic_reg<T, N>& a) {
  return hn::GetLane(a.reg[0]);
}

// The sum of the active lanes, in each active lane.
template <class T, std::size_t N>
KEYROW_INLINE basic_reg<T, N> reduce_sum(const basic_reg<T, N>& a) {
  using R = basic_reg<T, N>;
  const R active = a.under(a.mask);
  auto sum = active.reg[0];
  detail::each_part<R::parts - 1>([&](std::size_t i)
                                      KEYROW_LAMBDA { sum = hn::Add(sum, active.reg[i + 1]); });
  return broadcast<N>(hn::ReduceSum(typename R::tag{}, sum)).under(a.mask);
}

}  // namespace keyrow::reg::inline KEYROW_TARGET::core
