// Reductions over the active lanes of a register. Each active lane gets the result.
#pragma once

#include <limits>

#include "keyrow/reg/minifloat.h"

namespace keyrow::reg::inline KEYROW_TARGET::core {
namespace detail {

// Combines neighbours, then neighbouring pairs, and so on, whatever the hardware's width.
template <class Op, class T, std::size_t N>
KEYROW_INLINE T fold(Op op, const basic_reg<T, N>& a) {
  using R = basic_reg<T, N>;
  const typename R::tag d;
  if constexpr (N == 1) {
    return first_lane(a);
  } else if constexpr (R::parts == 1 && N <= 16) {
    // After each step all lanes of a group agree, so a reversal pairs it with its neighbour.
    auto v = a.reg[0];
    if constexpr (N > 2) v = op(v, hn::Reverse2(d, v));
    if constexpr (N > 4) v = op(v, hn::Reverse4(d, v));
    if constexpr (N > 8) v = op(v, hn::Reverse8(d, v));
    const hn::Half<typename R::tag> half;
    return std::bit_cast<T>(hn::GetLane(op(hn::LowerHalf(half, v), hn::UpperHalf(half, v))));
  } else {
    using Half = basic_reg<T, N / 2>;
    return fold(op, Half::from_parts([&](std::size_t i) KEYROW_LAMBDA {
                  const auto low = a.reg[2 * i];
                  const auto high = a.reg[((2 * i) + 1) % R::parts];
                  const auto pairs = op(hn::ConcatEven(d, high, low), hn::ConcatOdd(d, high, low));
                  return hn::ResizeBitCast(typename Half::tag{}, pairs);
                }));
  }
}

// `neutral` stands in for the masked-off lanes. A 16-bit float is reduced in float, then rounded.
template <class Op, class T, std::size_t N, class Neutral>
KEYROW_INLINE basic_reg<T, N> reduce(Op op, const basic_reg<T, N>& a, Neutral neutral) {
  const auto active = a.mask.known_full() ? a : select(predicate<sizeof(T), N>(a.mask), a, neutral);
  if constexpr (minifloat_element<T>) {
    return broadcast<N>(T(fold(op, decode(active)))).under(a.mask);
  } else {
    return broadcast<N>(fold(op, active)).under(a.mask);
  }
}

template <bool Max, class R>
KEYROW_INLINE R reduce_extreme(const R& a) {
  const auto op = [](auto x, auto y) KEYROW_LAMBDA { return extreme<Max>(x, y); };
  if constexpr (integer_operands<R>) {
    using Limits = std::numeric_limits<typename R::data_type>;
    return reduce(op, a, Max ? Limits::min() : Limits::max());
  } else {
    return reduce(op, a, (Max ? -1 : 1) * std::numeric_limits<float>::infinity());
  }
}

}  // namespace detail

template <number_operands R>
KEYROW_INLINE R reduce_sum(const R& a) {
  return detail::reduce([](auto x, auto y) KEYROW_LAMBDA { return hn::Add(x, y); }, a, 0);
}

template <number_operands R>
KEYROW_INLINE R reduce_max(const R& a) {
  return detail::reduce_extreme<true>(a);
}

template <number_operands R>
KEYROW_INLINE R reduce_min(const R& a) {
  return detail::reduce_extreme<false>(a);
}

}  // namespace keyrow::reg::inline KEYROW_TARGET::core
