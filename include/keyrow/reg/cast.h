// Conversions between element types. They keep the lane count, and so may change the width.
#pragma once

#include <limits>

#include "keyrow/reg/minifloat.h"

namespace keyrow::reg::inline KEYROW_TARGET::core {

// How a float becomes an integer.
enum class rounding : std::uint8_t { nearest_even, toward_zero, down, up };

namespace detail {

template <class T, std::size_t N>
KEYROW_INLINE basic_reg<float, N> to_float(const basic_reg<T, N>& a) {
  using Floats = basic_reg<float, N>;
  const typename Floats::tag d;
  if constexpr (minifloat_element<T>) {
    return decode(a);
  } else if constexpr (std::same_as<T, float>) {
    return a.unmasked();
  } else if constexpr (sizeof(T) <= 4) {
    const auto wide = resize<std::conditional_t<sizeof(T) == 4, T, std::int32_t>>(a);
    return Floats::from_parts([&](std::size_t i)
                                  KEYROW_LAMBDA { return hn::ConvertTo(d, wide.reg[i]); });
  } else {
    const hn::Rebind<float, typename basic_reg<T, N>::tag> narrow;
    return Floats::from_parts([&](std::size_t i) KEYROW_LAMBDA {
      if constexpr (Floats::parts == basic_reg<T, N>::parts) {
        return hn::DemoteTo(d, a.reg[i]);
      } else {
        return hn::Combine(d, hn::DemoteTo(narrow, a.reg[(2 * i) + 1]),
                           hn::DemoteTo(narrow, a.reg[2 * i]));
      }
    });
  }
}

// Clamps to the values that U has too.
template <integer_element U, integer_element T, std::size_t N>
KEYROW_INLINE basic_reg<T, N> clamp_to(basic_reg<T, N> a) {
  using From = std::numeric_limits<T>;
  using To = std::numeric_limits<U>;
  if constexpr (std::cmp_less(From::min(), To::min())) a = max(a, To::min());
  if constexpr (std::cmp_greater(From::max(), To::max())) a = min(a, To::max());
  return a;
}

template <integer_element U, rounding Mode, std::size_t N>
KEYROW_INLINE basic_reg<U, N> to_integer(const basic_reg<float, N>& a) {
  const auto whole = every_lane(
      [](auto x) KEYROW_LAMBDA {
        x = hn::IfThenZeroElse(hn::IsNaN(x), x);
        if constexpr (Mode == rounding::nearest_even) return hn::Round(x);
        if constexpr (Mode == rounding::down) return hn::Floor(x);
        if constexpr (Mode == rounding::up) return hn::Ceil(x);
        return x;
      },
      a);
  // Highway's conversions drop the fraction, and saturate.
  using Wide = basic_reg<std::conditional_t<sizeof(U) >= 4, U, std::int32_t>, N>;
  const typename Wide::tag d;
  return resize<U>(clamp_to<U>(Wide::from_parts([&](std::size_t i) KEYROW_LAMBDA {
    if constexpr (sizeof(U) <= 4) {
      return hn::ConvertTo(d, whole.reg[i]);
    } else if constexpr (Wide::parts == basic_reg<float, N>::parts) {
      return hn::PromoteTo(d, whole.reg[i]);
    } else {
      return i % 2 == 0 ? hn::PromoteLowerTo(d, whole.reg[i / 2])
                        : hn::PromoteUpperTo(d, whole.reg[i / 2]);
    }
  })));
}

template <class U, rounding Mode, bool Saturate, class T, std::size_t N>
KEYROW_INLINE basic_reg<U, N> convert(const basic_reg<T, N>& a) {
  static_assert(Mode == rounding::nearest_even || integer_element<U>,
                "only a cast to an integer takes a rounding mode");
  if constexpr (integer_element<T> && integer_element<U>) {
    return resize<U>(Saturate ? clamp_to<U>(a.unmasked()) : a);
  } else if constexpr (integer_element<U>) {
    return to_integer<U, Mode>(to_float(a));
  } else if constexpr (minifloat_element<U> && Saturate) {
    const auto largest = static_cast<float>(U::from_bits(U::format::largest));
    const float lowest = std::same_as<U, fp8_e8m0_t> ? 0x1p-127F : -largest;
    return encode<U>(min(max(to_float(a), lowest), largest));
  } else if constexpr (minifloat_element<U>) {
    return encode<U>(to_float(a));
  } else if constexpr (std::same_as<U, float>) {
    return to_float(a);
  } else {
    return {};  // basic_reg says that U is not supported.
  }
}

}  // namespace detail

// An integer wraps into a narrower integer, and a float overflows into a narrower float. A float
// saturates into an integer, and NaN gives zero.
template <class U, rounding Mode = rounding::nearest_even, class T, std::size_t N>
KEYROW_INLINE basic_reg<U, N> cast(const basic_reg<T, N>& a) {
  return detail::convert<U, Mode, false>(a).under(
      detail::resize_mask<sizeof(detail::lane_t<U>)>(a.mask));
}

// A value outside the finite range of an integer or a minifloat gives the nearest end of it.
template <class U, rounding Mode = rounding::nearest_even, class T, std::size_t N>
KEYROW_INLINE basic_reg<U, N> saturate_cast(const basic_reg<T, N>& a) {
  return detail::convert<U, Mode, true>(a).under(
      detail::resize_mask<sizeof(detail::lane_t<U>)>(a.mask));
}

// start, start + 1, and so on.
template <std::size_t N, class T>
KEYROW_INLINE basic_reg<T, N> sequence(T start) {
  using R = basic_reg<T, N>;
  if constexpr (minifloat_element<T>) {
    return detail::encode<T>(sequence<N>(static_cast<float>(start)));
  } else {
    const typename R::tag d;
    return R::from_parts([&](std::size_t i) KEYROW_LAMBDA {
      return hn::Add(hn::Iota(d, i * R::part_lanes), hn::Set(d, detail::to_lane(start)));
    });
  }
}

}  // namespace keyrow::reg::inline KEYROW_TARGET::core
