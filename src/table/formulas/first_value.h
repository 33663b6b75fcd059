// First values as pure functions of (seed, key, column), on any value type.
#pragma once

#include <cstddef>
#include <cstdint>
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

// To 2.5e-4 relative, for a symmetric_unit. That is far below what a sample of first values could
// show, and takes half the work of full precision. Both polynomials are minimax fits.
template <class V>
KEYROW_SHARED V inverse_erf(const V& x) {
  // w is -log2(1 - x^2) - 4. A float's bits, read as a number, are its log but for a cubic in the
  // mantissa.
  const auto bits = bit_cast<std::uint32_t>((1.0F - x) * (1.0F + x));
  const V mantissa = bit_cast<float>((bits & 0x007FFFFFU) | 0x3F800000U);
  const V rough = fma(bit_cast<float>((bits >> 7) | 0x4B000000U), -0x1p-16F, 252.153633F);
  const V w =
      fma(polynomial(mantissa, {-0.158249777F, 1.05188404F, -2.04790366F}), mantissa, rough);
  return x * polynomial(w, {3.30619727e-08F, -1.88673198e-06F, 3.98340198e-05F, -0.000314577395F,
                            -0.00238617091F, 0.169041872F, 1.56817138F});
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
