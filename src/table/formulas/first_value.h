// First values as pure functions of (seed, key, column), on any value type.
#pragma once

#include <cstddef>
#include <cstdint>
#include <numbers>
#include <variant>

#include "table/hash.h"

namespace keyrow {

// Names the random sequence of one row.
KEYROW_SHARED constexpr std::uint64_t row_stream(std::uint64_t seed, std::int64_t key) {
  return mix(mix(seed + 0x9E3779B97F4A7C15) ^ static_cast<std::uint64_t>(key));
}

// 32 random bits a column. Both halves of the stream enter, so no two rows are shifted copies.
template <class U32>
KEYROW_SHARED U32 random_bits(std::uint64_t stream, const U32& column) {
  U32 x = (column * 0x9E3779B9U) + static_cast<std::uint32_t>(stream);
  x = ((x ^ (x >> 16)) * 0x21F0AAADU) ^ static_cast<std::uint32_t>(stream >> 32);
  x = (x ^ (x >> 15)) * 0x735A2D97U;
  return (x ^ (x >> 15)) * 0x846CA68BU;
}

// One of 2^23 evenly spaced points, symmetric about zero and strictly between -1 and 1.
template <class U32>
KEYROW_SHARED auto symmetric_unit(const U32& bits) {
  const auto two_to_four = bit_cast<float>((bits >> 9) | 0x40000000U);
  return (two_to_four - 3.0F) + 0x1p-23F;
}

// Coefficients go from the highest power down.
template <class V, std::size_t Count>
KEYROW_SHARED V polynomial(const V& x, const float (&coefficients)[Count]) {
  V sum = fma(x, coefficients[0], coefficients[1]);
  KEYROW_UNROLLED
  for (std::size_t i = 2; i < Count; ++i) sum = fma(sum, x, coefficients[i]);
  return sum;
}

// -log(x) for a normal, positive x, to 1e-6 absolute, which is all that inverse_erf needs. It takes
// half the work of a full log. The polynomial is a Chebyshev fit of log(t + 1.5).
template <class V>
KEYROW_SHARED V minus_log(const V& x) {
  const auto bits = bit_cast<std::uint32_t>(x);
  const V minus_exponent = (0x1p23F + 127) - bit_cast<float>((bits >> 23) | 0x4B000000U);
  const V t = bit_cast<float>((bits & 0x007FFFFFU) | 0x3F800000U) - 1.5F;
  return (minus_exponent * std::numbers::ln2_v<float>)-polynomial(
      t, {0.0100092896F, -0.0174050234F, 0.0260695873F, -0.0489324161F, 0.0987790351F,
          -0.222245083F, 0.66666656F, 0.405465287F});
}

// The single-precision coefficients are from M. Giles, "Approximating the erfinv function".
template <class V>
KEYROW_SHARED V inverse_erf(const V& x) {
  const V w = minus_log((1.0F - x) * (1.0F + x));
  V ratio = polynomial(
      w - 2.5F, {2.81022636e-08F, 3.43273939e-07F, -3.5233877e-06F, -4.39150654e-06F,
                 0.00021858087F, -0.00125372503F, -0.00417768164F, 0.246640727F, 1.50140941F});
  if (const auto in_tail = w >= 5.0F; any(in_tail)) {
    const V tail = polynomial(
        sqrt(w) - 3.0F, {-0.000200214257F, 0.000100950558F, 0.00134934322F, -0.00367342844F,
                         0.00573950773F, -0.0076224613F, 0.00943887047F, 1.00167406F, 2.83297682F});
    ratio = select(in_tail, tail, ratio);
  }
  return ratio * x;
}

// Each draw maps a symmetric_unit to a value.
struct NormalDraw {
  float mean;
  float scale;  // std sqrt(2)

  template <class V>
  KEYROW_SHARED V operator()(const V& unit) const {
    return fma(inverse_erf(unit), scale, mean);
  }
};

// A constant is a draw of radius zero.
struct UniformDraw {
  float center;
  float radius;

  template <class V>
  KEYROW_SHARED V operator()(const V& unit) const {
    return (unit * radius) + center;
  }
};

using Draw = std::variant<NormalDraw, UniformDraw>;

}  // namespace keyrow
