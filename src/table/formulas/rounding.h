// Stochastic rounding to the 16-bit floats, on any value type.
//
// Each function gives a float that the narrow type holds exactly: one of the two neighbours of x,
// with the odds that make x the mean. `noise` is 16 random bits.
#pragma once

#include <cstdint>

namespace keyrow {

template <unsigned Dropped, class V, class U32>
[[gnu::always_inline]] inline V drop_bits(const V& x, const U32& noise) {
  const auto bits = bit_cast<std::uint32_t>(x) + (noise >> (16 - Dropped));
  // The carry could turn a NaN into a zero. NOLINTNEXTLINE(misc-redundant-expression)
  return select(x == x, bit_cast<float>(bits & (~0U << Dropped)), x);
}

template <class V, class U32>
[[gnu::always_inline]] inline V round_to_bfloat16(const V& x, const U32& noise) {
  return drop_bits<16>(x, noise);
}

template <class V, class U32>
[[gnu::always_inline]] inline V round_to_float16(const V& x, const U32& noise) {
  // Subnormals are as far apart as the values of the lowest binade, so they are rounded there.
  const auto lowest = (bit_cast<std::uint32_t>(x) & 0x80000000U) | 0x38800000U;
  const V offset = select(abs(x) < 0x1p-14F, bit_cast<float>(lowest), 0.0F);
  return drop_bits<13>(x + offset, noise) - offset;
}

}  // namespace keyrow
