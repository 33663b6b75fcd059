// Stochastic rounding to the 16-bit floats, on any value type: x becomes one of its two neighbours,
// with the odds that make x the mean.
#pragma once

#include <cstdint>

#include "table/hash.h"

namespace keyrow {

// Names the noise of one row in one step.
KEYROW_SHARED std::uint64_t rounding_stream(std::uint64_t step_seed, std::int64_t key) {
  return mix(step_seed ^ static_cast<std::uint64_t>(key));
}

// 32 uniform bits for column `first` + `lane` of a row's stream. They are linear in the column,
// with a random slope (multiply-shift hashing), which costs a strip one addition.
template <class U32>
KEYROW_SHARED U32 rounding_noise(std::uint64_t stream, const U32& lane, std::uint32_t first) {
  const std::uint32_t slope = static_cast<std::uint32_t>(stream >> 32) | 1;
  return (lane * slope) + ((first * slope) + static_cast<std::uint32_t>(stream));
}

// Two independent halves of a column's noise. State and values take them in opposite roles.
template <class U32>
struct Noise {
  U32 low;   // 16 bits.
  U32 high;  // In the top 16 bits.

  static KEYROW_SHARED Noise for_state(const U32& bits) { return {bits & 0xFFFFU, bits}; }
  static KEYROW_SHARED Noise for_values(const U32& bits) { return {bits >> 16, bits << 16}; }
};

// Cuts the payload of NaNs down, in which rounding could carry and leave a zero. A CPU's arithmetic
// makes no payloads of its own, so there it is enough to do this to the gradient.
template <class V>
KEYROW_SHARED V with_plain_nans(const V& x) {
  constexpr std::int32_t nan = 0x7F810000;
  return bit_cast<float>(
      min(bit_cast<std::uint32_t>(min(bit_cast<std::int32_t>(x), nan)), 0x80000000U + nan));
}

inline constexpr float largest_float16 = 65504;

// State in float16 stops at its largest value, because infinite state would make the row NaN.
template <class V>
KEYROW_SHARED V saturated(const V& x) {
  // On integers, which is quicker than a minimum that keeps NaN. The shift wraps NaN of either sign
  // around to the other, and below both limits.
  constexpr std::uint32_t shift = 0x7FFFFF;
  constexpr std::int32_t largest = 0x477FE000 + shift;  // 65504
  const auto below = min(bit_cast<std::int32_t>(bit_cast<std::uint32_t>(x) + shift), largest);
  return bit_cast<float>(min(bit_cast<std::uint32_t>(below), 0x80000000U + largest) - shift);
}

// Of a squared slot, 16 bits hold the root: float16 would flush the square of a typical gradient.
template <class V>
KEYROW_SHARED V stored_root(const V& square, bool float16) {
  const V root = sqrt(square);
  if (!float16) return root;
  // A root rounded to zero beside a moment rounded up would make a huge step.
  constexpr std::uint32_t least = 0x33800000;    // 2^-24
  constexpr std::uint32_t largest = 0x477FE000;  // 65504
  return bit_cast<float>(min(max(bit_cast<std::uint32_t>(root), least), largest));
}

// The bfloat16's bits are the high half.
template <class V, class U32>
KEYROW_SHARED U32 dithered_bfloat16(const V& x, const Noise<U32>& noise) {
  return bit_cast<std::uint32_t>(x) + noise.low;
}

// For a conversion to nearest. The low half of the noise rounds x to float16's ten bits, which
// settles a normal number. The high half then moves it by just under half of 2^-24 either way,
// which only a subnormal one feels.
template <class V, class U32>
KEYROW_SHARED V dithered_float16(const V& x, const Noise<U32>& noise) {
  const V rounded =
      bit_cast<float>((bit_cast<std::uint32_t>(x) + (noise.low & 0x1FFFU)) & ~0x1FFFU);
  return fma(cast<float>(bit_cast<std::int32_t>(noise.high)), 0x0.FFFp-56F, rounded);
}

}  // namespace keyrow
