// Operations that move bits between lanes.
#pragma once

#include "keyrow/reg/arithmetic.h"
#include "keyrow/reg/memory.h"
#include "keyrow/reg/resize.h"

namespace keyrow::reg::inline KEYROW_TARGET::core {

// Lane 0, even if it is masked off, in the lanes of `mask`.
template <class T, std::size_t N>
KEYROW_INLINE basic_reg<T, N> fill(
    const basic_reg<T, N>& a,
    const typename basic_reg<T, N>::predicate_type& mask = basic_reg<T, N>::predicate_type::all()) {
  return basic_reg<T, N>::from_parts([&](std::size_t)
                                         KEYROW_LAMBDA { return hn::BroadcastLane<0>(a.reg[0]); })
      .under(mask.reg);
}

// `first` has the even lanes of a, then those of b. `second` has the odd lanes.
template <class T, std::size_t N>
  requires(N > 1)
KEYROW_INLINE basic_pair<T, N> deinterleave(const basic_reg<T, N>& a, const basic_reg<T, N>& b) {
  using R = basic_reg<T, N>;
  const typename R::tag d;
  const auto part = [&](std::size_t i) KEYROW_LAMBDA {
    return i < R::parts ? a.reg[i % R::parts] : b.reg[i % R::parts];
  };
  return {R::from_parts([&](std::size_t i) KEYROW_LAMBDA {
            return hn::ConcatEven(d, part((2 * i) + 1), part(2 * i));
          }),
          R::from_parts([&](std::size_t i) KEYROW_LAMBDA {
            return hn::ConcatOdd(d, part((2 * i) + 1), part(2 * i));
          })};
}

// a0 b0 a1 b1 and so on, through `first` and then `second`.
template <class T, std::size_t N>
  requires(N > 1)
KEYROW_INLINE basic_pair<T, N> interleave(const basic_reg<T, N>& a, const basic_reg<T, N>& b) {
  using R = basic_reg<T, N>;
  const typename R::tag d;
  const auto part = [&](std::size_t i) KEYROW_LAMBDA {
    return i % 2 == 0 ? hn::InterleaveWholeLower(d, a.reg[i / 2], b.reg[i / 2])
                      : hn::InterleaveWholeUpper(d, a.reg[i / 2], b.reg[i / 2]);
  };
  return {R::from_parts(part),
          R::from_parts([&](std::size_t i) KEYROW_LAMBDA { return part(R::parts + i); })};
}

// Lane i is lane index[i] of a, with the index taken modulo N. Masks play no part.
template <class T, integer_element I, std::size_t N>
KEYROW_INLINE basic_reg<T, N> gather(const basic_reg<T, N>& a, const basic_reg<I, N>& index) {
  using R = basic_reg<T, N>;
  if constexpr (R::parts == 1) {
    const auto at = detail::resize<hwy::UnsignedFromSize<sizeof(T)>>(index) & (N - 1);
    return R::from_parts([&](std::size_t) KEYROW_LAMBDA {
      return hn::TableLookupLanes(a.reg[0], hn::IndicesFromVec(typename R::tag{}, at.reg[0]));
    });
  } else {
    T lanes[N];
    detail::store_every_lane(lanes, a);
    return load_gather(lanes, detail::resize<std::int32_t>(index) & (N - 1),
                       R::predicate_type::all());
  }
}

// The active lanes moved to the front, then zeros. The mask stays as it was.
template <class T, std::size_t N>
KEYROW_INLINE basic_reg<T, N> compress(const basic_reg<T, N>& a) {
  using R = basic_reg<T, N>;
  const typename R::tag d;
  T lanes[N + R::part_lanes];  // Highway may write a whole vector from the last position.
  std::size_t count = 0;
  detail::each_part<R::parts>([&](std::size_t i) KEYROW_LAMBDA {
    count += hn::CompressStore(a.reg[i], hn::RebindMask(d, a.mask.part[i]), d,
                               detail::as_lanes(lanes) + count);
  });
  return load<N>(lanes, count).with_mask(typename R::predicate_type(a.mask));
}

}  // namespace keyrow::reg::inline KEYROW_TARGET::core
