// bfloat16 without shuffles. Two of them are one 32-bit lane, so a shift gives the even column as a
// float and a mask the odd one. An elementwise formula does not mind that order.
#pragma once

#include "cpu/kernels/access.h"

namespace keyrow::cpu::KEYROW_TARGET {

inline constexpr std::size_t native_floats = reg::reg_tensor<float>::lanes;

// As Access, for strips of two registers: the even columns, then the odd ones.
struct Pairs : Access<Target, Dtype::bfloat16> {
  template <class T>
  using Both = reg::basic_reg<T, 2 * native_floats>;

  template <class T>
  static KEYROW_INLINE Both<T> ordered(const Both<T>& x) {
    const auto [even, odd] = deinterleave(half(x, 0), half(x, 1));
    return both(even, odd);
  }

  template <std::size_t N>
  [[nodiscard]] KEYROW_INLINE Both<float> load(std::size_t at) const {
    const auto pairs = reg::load<native_floats>(words(at));
    return reg::bit_cast<float>(both(pairs << 16, pairs & 0xFFFF0000U));
  }

  KEYROW_INLINE void store(std::size_t at, const Both<float>& x,
                           const Noise<Both<std::uint32_t>>& noise) const {
    const auto bits = dithered_bfloat16(x, noise);
    // One blend joins the high halves. reg has no shuffle for that.
    const hwy::HWY_NAMESPACE::ScalableTag<std::uint16_t> halves;
    const auto even = BitCast(halves, (half(bits, 0) >> 16).reg[0]);
    StoreU(OddEven(BitCast(halves, bits.reg[1]), even), halves,
           static_cast<std::uint16_t*>(array.data) + at);
  }

 private:
  // Only vector loads and stores use it, which need no alignment.
  [[nodiscard]] KEYROW_INLINE std::uint32_t* words(std::size_t at) const {
    return reinterpret_cast<std::uint32_t*>(static_cast<std::uint16_t*>(array.data) + at);
  }

  template <class T>
  static KEYROW_INLINE reg::reg_tensor<T> half(const Both<T>& x, std::size_t which) {
    return reg::reg_tensor<T>::from_parts([&](std::size_t) KEYROW_LAMBDA { return x.reg[which]; });
  }

  template <class T>
  static KEYROW_INLINE Both<T> both(const reg::basic_reg<T, native_floats>& first,
                                    const reg::basic_reg<T, native_floats>& second) {
    return Both<T>::from_parts([&](std::size_t i)
                                   KEYROW_LAMBDA { return (i == 0 ? first : second).reg[0]; });
  }
};

}  // namespace keyrow::cpu::KEYROW_TARGET
