// Exact conversions between float and the floats of 16 and 8 bits.
#pragma once

#include <array>
#include <limits>

#include "keyrow/reg/arithmetic.h"
#include "keyrow/reg/compare.h"
#include "keyrow/reg/memory.h"

namespace keyrow::reg::inline KEYROW_TARGET::core::detail {

// The codecs below work on one hardware vector of 32-bit lanes. A float is given by its bits.
template <std::size_t N>
using words = basic_reg<std::int32_t, N>;

inline constexpr std::int32_t float_magnitude = 0x7FFFFFFF;
inline constexpr std::int32_t float_infinity = 0x7F800000;
inline constexpr std::int32_t float_nan = 0x7FC00000;

constexpr std::int32_t power_of_two(int exponent) { return (exponent + 127) * (1 << 23); }

template <class Bits, unsigned Mantissa, unsigned Bias, unsigned Overflow, unsigned Nan,
          std::size_t N>
KEYROW_INLINE words<N> to_code(ieee_format<Bits, Mantissa, Bias, Overflow, Nan>,
                               const words<N>& x) {
  constexpr unsigned dropped = 23 - Mantissa;
  constexpr int bias = Bias;
  const auto size = x & float_magnitude;
  const auto to_even = ((size >> dropped) & 1) + ((1U << (dropped - 1)) - 1);
  auto code = (size + to_even - power_of_two(-bias)) >> dropped;
  if constexpr (bias != 127) {
    // Added to this number, a subnormal is rounded by the hardware and lands in the low bits.
    constexpr std::int32_t aligner = power_of_two(1 - bias + static_cast<int>(dropped));
    const auto sum = bit_cast<float>(size) + std::bit_cast<float>(aligner);
    code = select(size < power_of_two(1 - bias), bit_cast<std::int32_t>(sum) - aligner, code);
  }
  constexpr unsigned sign_bit = (8 * sizeof(Bits)) - 1;
  return select(size > float_infinity, Nan, min(code, Overflow)) | ((x >> 31) << sign_bit);
}

template <class Bits, unsigned Mantissa, unsigned Bias, unsigned Overflow, unsigned Nan,
          std::size_t N>
KEYROW_INLINE words<N> from_code(ieee_format<Bits, Mantissa, Bias, Overflow, Nan>,
                                 const words<N>& code) {
  constexpr unsigned sign_bit = (8 * sizeof(Bits)) - 1;
  constexpr int bias = Bias;
  if constexpr (bias == 127) {
    return code << 16;
  } else {
    const auto size = code & ((1U << sign_bit) - 1);
    const auto normal = (size << (23 - Mantissa)) + power_of_two(-bias);
    // A subnormal is the same mantissa in the lowest binade, less that binade's leading one.
    const auto small =
        bit_cast<float>(normal + (1 << 23)) - std::bit_cast<float>(power_of_two(1 - bias));
    auto x = select(size < (1U << Mantissa), bit_cast<std::int32_t>(small), normal);
    x = select(size >= Overflow, float_nan, x);
    if constexpr (Overflow != Nan) x = select(size == Overflow, float_infinity, x);
    return x | ((code >> sign_bit) << 31);
  }
}

// A code is a float's exponent field. Ties round up, and what is not positive is NaN.
template <std::size_t N>
KEYROW_INLINE words<N> to_code(e8m0_format, const words<N>& x) {
  // The lowest value, 2^-127, is a subnormal float, so its upper midpoint is not where the others
  // are.
  const auto code = select(x < (3 << 21), 0, (x + (1 << 22)) >> 23);
  return select((x <= 0) | (x >= float_infinity), 0xFF, code);
}

template <std::size_t N>
KEYROW_INLINE words<N> from_code(e8m0_format, const words<N>& code) {
  return select(code == 0xFF, float_nan, max(code << 23, 1 << 22));
}

// HiFloat8 spends fewer bits on the mantissa as the exponent's magnitude grows. A prefix after the
// sign tells which band a code is in.
struct hifloat8_band {
  int prefix;
  int least_exponent;  // Also the number of magnitudes in the band.
  unsigned mantissa;
};
inline constexpr hifloat8_band hifloat8_bands[] = {
    {0x10, 1, 3}, {0x20, 2, 3}, {0x40, 4, 2}, {0x60, 8, 1}};

inline constexpr auto hifloat8_magnitudes = [] {
  std::array<std::int32_t, 128> values{};
  for (int m = 1; m < 8; ++m) values[m] = power_of_two(m - 23);
  for (int m = 0; m < 8; ++m) values[8 + m] = power_of_two(0) + (m * (1 << 20));
  for (const auto [prefix, least, mantissa] : hifloat8_bands) {
    const int steps = static_cast<int>(1U << mantissa);
    for (int i = 0; i < 2 * least * steps; ++i) {
      const int size = least + (i / steps % least);
      const int exponent = i < least * steps ? size : -size;
      values[prefix + i] = power_of_two(exponent) + (i % steps * ((1 << 23) / steps));
    }
  }
  values[0x6F] = float_infinity;
  return values;
}();

// Ties round away from zero.
template <std::size_t N>
KEYROW_INLINE words<N> to_code(hifloat8_format, const words<N>& x) {
  const auto given = x & float_magnitude;
  const auto size = min(given, power_of_two(15) + (1 << 22));  // That is infinity's place.
  const auto distance = abs((size >> 23) - 127);
  const auto half_step =
      select(distance < 4, broadcast<N>(1 << 19),
             select(distance < 8, 1 << 20, select(distance < 16, 1 << 21, broadcast<N>(1 << 22))));
  const auto rounded = (size + half_step) & -(half_step + half_step);
  const auto exponent = (rounded >> 23) - 127;
  const auto fraction = rounded & 0x7FFFFF;

  auto code = (fraction >> 20) + 8;
#pragma GCC unroll 4
  for (const auto [prefix, least, mantissa] : hifloat8_bands) {
    const auto place = select(exponent < 0, -exponent, exponent - least);
    code = select(abs(exponent) >= least,
                  (place << mantissa) + (fraction >> (23 - mantissa)) + prefix, code);
  }
  code = select(exponent < -15, max(exponent + 23, 1), code);
  code = select(size < power_of_two(-23), 0, code | ((x >> 31) << 7));
  return select(given > float_infinity, 0x80, code);
}

template <std::size_t N>
KEYROW_INLINE words<N> from_code(hifloat8_format, const words<N>& code) {
  const auto size = load_gather(hifloat8_magnitudes.data(), code & 0x7F, predicate<4, N>::all());
  return select(code == 0x80, float_nan, size | ((code >> 7) << 31));
}

template <class F, std::size_t N>
KEYROW_INLINE words<N> each_vector(const words<N>& a, F convert) {
  return words<N>::from_parts([&](std::size_t i) KEYROW_LAMBDA {
    words<words<N>::part_lanes> part;
    part.reg[0] = a.reg[i];
    return convert(part).reg[0];
  });
}

// Highway's type for T, where its conversions are exact and quick. SSE4 has no instruction for
// half, and AVX-512's for bfloat16 flushes subnormals.
template <class T>
using native_t = std::conditional_t<std::same_as<T, half>, hwy::float16_t, hwy::bfloat16_t>;
template <class T>
inline constexpr bool converts_natively =
    std::same_as<T, half> ? HWY_NATIVE_FMA : std::same_as<T, bfloat16> && HWY_TARGET >= HWY_AVX3;

template <minifloat_element T, std::size_t N>
KEYROW_INLINE basic_reg<float, N> decode(const basic_reg<T, N>& a) {
  using Floats = basic_reg<float, N>;
  if constexpr (converts_natively<T>) {
    const typename Floats::tag d;
    return Floats::from_parts([&](std::size_t i) KEYROW_LAMBDA {
      const hn::Rebind<native_t<T>, typename basic_reg<T, N>::tag> halves;
      if constexpr (Floats::parts == basic_reg<T, N>::parts) {
        return hn::PromoteTo(d, hn::BitCast(halves, a.reg[i]));
      } else {
        const auto both = hn::BitCast(halves, a.reg[i / 2]);
        return i % 2 == 0 ? hn::PromoteLowerTo(d, both) : hn::PromoteUpperTo(d, both);
      }
    });
  } else {
    const auto codes = resize<std::int32_t>(bit_cast<typename T::bits_type>(a));
    return bit_cast<float>(each_vector(codes, [](const auto& code) KEYROW_LAMBDA {
      return from_code(typename T::format{}, code);
    }));
  }
}

template <minifloat_element T, std::size_t N>
KEYROW_INLINE basic_reg<T, N> encode(const basic_reg<float, N>& a) {
  using R = basic_reg<T, N>;
  if constexpr (converts_natively<T>) {
    const auto narrow = [&](std::size_t i) KEYROW_LAMBDA {
      using Floats = typename basic_reg<float, N>::tag;
      return hn::BitCast(hn::Rebind<std::uint16_t, Floats>{},
                         hn::DemoteTo(hn::Rebind<native_t<T>, Floats>{}, a.reg[i]));
    };
    return R::from_parts([&](std::size_t i) KEYROW_LAMBDA {
      if constexpr (R::parts == basic_reg<float, N>::parts) {
        return narrow(i);
      } else {
        return hn::Combine(typename R::tag{}, narrow((2 * i) + 1), narrow(2 * i));
      }
    });
  } else {
    const auto codes = each_vector(bit_cast<std::int32_t>(a), [](const auto& x) KEYROW_LAMBDA {
      return to_code(typename T::format{}, x);
    });
    return bit_cast<T>(resize<typename T::bits_type>(codes));
  }
}

}  // namespace keyrow::reg::inline KEYROW_TARGET::core::detail

namespace keyrow::reg::formats {

// A scalar is a register of one lane.
template <class Format>
inline minifloat<Format>::minifloat(float value)
    : bits(core::first_lane(core::detail::encode<minifloat>(core::broadcast<1>(value))).bits) {}

template <class Format>
inline minifloat<Format>::operator float() const {
  return core::first_lane(core::detail::decode(core::broadcast<1>(*this)));
}

}  // namespace keyrow::reg::formats
