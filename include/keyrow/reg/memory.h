// Loads and stores through plain pointers, which need no alignment beyond their type's.
#pragma once

#include "keyrow/reg/register.h"

namespace keyrow::reg::inline KEYROW_TARGET::core {
namespace detail {

// Calls visit(lane) for each active lane, in order.
template <std::size_t Size, std::size_t N, class F>
KEYROW_INLINE void each_active(const lane_mask<Size, N>& mask, F visit) {
  using M = lane_mask<Size, N>;
  each_part<M::parts>([&](std::size_t i) KEYROW_LAMBDA {
    auto active = hn::BitsFromMask(typename M::tag{}, mask.part[i]);
    for (; active != 0; active &= active - 1) visit((i * M::part_lanes) + std::countr_zero(active));
  });
}

template <class T, std::size_t N>
KEYROW_INLINE void store_every_lane(T* to, const basic_reg<T, N>& value) {
  using R = basic_reg<T, N>;
  each_part<R::parts>([&](std::size_t i) KEYROW_LAMBDA {
    hn::StoreU(value.reg[i], typename R::tag{}, as_lanes(to) + (i * R::part_lanes));
  });
}

}  // namespace detail

template <std::size_t N, class T>
KEYROW_INLINE basic_reg<T, N> load(const T* from) {
  using R = basic_reg<T, N>;
  return R::from_parts([&](std::size_t i) KEYROW_LAMBDA {
    return hn::LoadU(typename R::tag{}, detail::as_lanes(from) + (i * R::part_lanes));
  });
}

// Reads at most `count` elements. The other lanes are zero, and the mask is full.
template <std::size_t N, class T>
KEYROW_INLINE basic_reg<T, N> load(const T* from, std::size_t count) {
  using R = basic_reg<T, N>;
  if (count >= N) [[likely]]
    return load<N>(from);
  return R::from_parts([&](std::size_t i) KEYROW_LAMBDA {
    return hn::LoadN(typename R::tag{}, detail::as_lanes(from) + std::min(count, i * R::part_lanes),
                     R::mask_type::share(count, i));
  });
}

// Reads only the lanes of `mask`, and gives the result that mask. The other lanes are zero.
template <class T, std::size_t N>
KEYROW_INLINE basic_reg<T, N> load(const T* from, const predicate<sizeof(T), N>& mask) {
  if (mask.reg.prefix != mask.reg.irregular) [[likely]]
    return load<N>(from, mask.reg.prefix).with_mask(mask);
  T lanes[N] = {};
  detail::each_active(mask.reg, [&](std::size_t lane) KEYROW_LAMBDA { lanes[lane] = from[lane]; });
  return load<N>(lanes).with_mask(mask);
}

// Memory under masked-off lanes is neither read nor written.
template <class T, std::size_t N>
KEYROW_INLINE void store(T* to, const basic_reg<T, N>& value) {
  using R = basic_reg<T, N>;
  using M = typename R::mask_type;
  const std::size_t prefix = value.mask.prefix;
  if (value.mask.known_full()) [[likely]] {
    detail::store_every_lane(to, value);
  } else if (prefix != M::irregular) {
    detail::each_part<R::parts>([&](std::size_t i) KEYROW_LAMBDA {
      hn::StoreN(value.reg[i], typename R::tag{},
                 detail::as_lanes(to) + std::min(prefix, i * R::part_lanes), M::share(prefix, i));
    });
  } else {
    T lanes[N];
    detail::store_every_lane(lanes, value);
    detail::each_active(value.mask,
                        [&](std::size_t lane) KEYROW_LAMBDA { to[lane] = lanes[lane]; });
  }
}

// from[index] in the lanes of `mask`, and zero in the others, whose indices are not followed.
template <class T, integer_element I, std::size_t N>
KEYROW_INLINE basic_reg<T, N> load_gather(const T* from, const basic_reg<I, N>& index,
                                          const typename basic_reg<T, N>::predicate_type& mask) {
  using R = basic_reg<T, N>;
  if constexpr (std::is_signed_v<I> && sizeof(I) == sizeof(T) && sizeof(T) >= 4) {
    const typename R::tag d;
    return R::from_parts(
        [&](std::size_t i) KEYROW_LAMBDA {
          if (mask.reg.known_full())
            return hn::GatherIndex(d, detail::as_lanes(from), index.reg[i]);
          return hn::MaskedGatherIndex(hn::RebindMask(d, mask.reg.part[i]), d,
                                       detail::as_lanes(from), index.reg[i]);
        },
        mask.reg);
  } else {
    I at[N];
    T lanes[N] = {};
    detail::store_every_lane(at, index);
    detail::each_active(mask.reg,
                        [&](std::size_t lane) KEYROW_LAMBDA { lanes[lane] = from[at[lane]]; });
    return load<N>(lanes).with_mask(mask);
  }
}

}  // namespace keyrow::reg::inline KEYROW_TARGET::core
