// The element types.
#pragma once

#include <bit>
#include <concepts>
#include <cstdint>
#include <type_traits>

#include "keyrow/reg/target.h"

// These are the same types on each instruction set, so that all can share an interface.
namespace keyrow::reg::formats {

// A float of 16 or 8 bits. minifloat.h has its conversions.
template <class Format>
struct minifloat {
  using format = Format;
  using bits_type = typename Format::bits_type;

  bits_type bits;

  minifloat() = default;
  [[gnu::always_inline]] inline explicit minifloat(float value);
  [[gnu::always_inline]] inline explicit operator float() const;

  static minifloat from_bits(bits_type bits) {
    minifloat out;
    out.bits = bits;
    return out;
  }
};

// A sign, an exponent and a mantissa. `Overflow` is the first code past the largest value:
// infinity, or NaN for a format that has none.
template <class Bits, unsigned Mantissa, unsigned Bias, unsigned Overflow, unsigned Nan>
struct ieee_format {
  using bits_type = Bits;
  static constexpr unsigned mantissa = Mantissa;
  static constexpr unsigned bias = Bias;
  static constexpr unsigned overflow = Overflow;
  static constexpr unsigned nan = Nan;
  static constexpr Bits largest = Overflow - 1;
};

struct half_format : ieee_format<std::uint16_t, 10, 15, 0x7C00, 0x7E00> {};
struct bfloat16_format : ieee_format<std::uint16_t, 7, 127, 0x7F80, 0x7FC0> {};
struct e4m3fn_format : ieee_format<std::uint8_t, 3, 7, 0x7F, 0x7F> {};
struct e5m2_format : ieee_format<std::uint8_t, 2, 15, 0x7C, 0x7E> {};

struct e8m0_format {
  using bits_type = std::uint8_t;
  static constexpr bits_type largest = 0xFE;
};

struct hifloat8_format {
  using bits_type = std::uint8_t;
  static constexpr bits_type largest = 0x6E;
};

using half = minifloat<half_format>;
using bfloat16 = minifloat<bfloat16_format>;
using bfloat16_t = bfloat16;  // Ascend's spelling.
using fp8_e4m3fn_t = minifloat<e4m3fn_format>;
using fp8_e5m2_t = minifloat<e5m2_format>;
using fp8_e8m0_t = minifloat<e8m0_format>;
using hifloat8_t = minifloat<hifloat8_format>;

}  // namespace keyrow::reg::formats

namespace keyrow::reg::inline KEYROW_TARGET::core {

using namespace formats;

namespace detail {

template <class T, class... Us>
concept one_of = (std::same_as<T, Us> || ...);

}  // namespace detail

template <class T>
concept integer_element = detail::one_of<T, std::int8_t, std::uint8_t, std::int16_t, std::uint16_t,
                                         std::int32_t, std::uint32_t, std::int64_t, std::uint64_t>;

template <class T>
concept minifloat_element =
    detail::one_of<T, half, bfloat16, fp8_e4m3fn_t, fp8_e5m2_t, fp8_e8m0_t, hifloat8_t>;

template <class T>
concept element = integer_element<T> || std::same_as<T, float> || minifloat_element<T>;

namespace detail {

// What Highway holds for T. A minifloat travels as its bits. So does an unsupported type, which
// keeps Highway's errors from burying the one that says so.
template <class T>
using lane_t =
    std::conditional_t<integer_element<T> || std::same_as<T, float>, T,
                       hwy::UnsignedFromSize<std::bit_floor(std::min<std::size_t>(sizeof(T), 8))>>;

template <class T>
KEYROW_INLINE lane_t<T> to_lane(T value) {
  if constexpr (element<T>) {
    return std::bit_cast<lane_t<T>>(value);
  } else {
    return {};
  }
}

template <class T>
KEYROW_INLINE auto* as_lanes(T* elements) {
  using Lane = lane_t<std::remove_const_t<T>>;
  return reinterpret_cast<std::conditional_t<std::is_const_v<T>, const Lane, Lane>*>(elements);
}

}  // namespace detail
}  // namespace keyrow::reg::inline KEYROW_TARGET::core
