// Stochastic rounding to the 16-bit floats, on any value type: x becomes one of its two neighbours,
// with the odds that make x the mean. Each `noise` is 16 random bits.
#pragma once

#include <cstdint>

#include "table/hash.h"

namespace keyrow {

// Names the noise of one row in one step. State takes each column's low half, and values the high.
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

// Clears the payload of NaNs, in which rounding could carry and leave a zero. Arithmetic makes no
// payloads of its own, so it is enough to do this to the gradient.
template <class V>
KEYROW_SHARED V with_plain_nans(const V& x) {
  return select(x == x, x, __builtin_nanf(""));  // NOLINT(misc-redundant-expression)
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
KEYROW_SHARED U32 dithered_bfloat16(const V& x, const U32& noise) {
  return bit_cast<std::uint32_t>(x) + noise;
}

// A float that float16 holds exactly, unless it overflows.
template <class V, class U32>
KEYROW_SHARED V round_to_float16(const V& x, const U32& noise) {
  // x's power of two, within float16's normal range. The spacing is 2^-10 of that.
  const auto exponent = bit_cast<std::int32_t>(x) & 0x7F800000;
  const V binade = bit_cast<float>(min(max(exponent, 0x38800000), 0x47000000));
  // Just under half a spacing either way, so that a value which fits stays as it is.
  constexpr float reach = 0x0.FFFp-11F;
  const V jitter = fma(cast<float>(bit_cast<std::int32_t>(noise)), 2 * reach / 0xFFFF, -reach);
  // Beside this number a float has that same spacing, so the sum is rounded to it.
  constexpr float aligner = 0x1.8p13F;
  return fma(binade, -aligner, fma(binade, aligner, fma(binade, jitter, x)));
}

}  // namespace keyrow
