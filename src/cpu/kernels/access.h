// Reads and writes strips of an array as float32, whatever it stores.
#pragma once

#include "cpu/kernels/strips.h"
#include "table/formulas/rounding.h"

namespace keyrow::cpu::KEYROW_TARGET {

template <std::size_t N>
using Strip = reg::basic_reg<float, N>;

template <std::size_t N>
using StripNoise = Noise<reg::basic_reg<std::uint32_t, N>>;

// For code that serves each type. It branches at each access, always the same way.
inline constexpr auto any_dtype = static_cast<Dtype>(0xFF);

// `Array` is Source or Target, and holds `Known`.
template <class Array, Dtype Known>
struct Access {
  Array array;

  [[nodiscard]] KEYROW_INLINE bool is(Dtype dtype) const {
    return dtype == (Known == any_dtype ? array.dtype : Known);
  }

  // A strip's columns in the order in which load() gives them.
  template <class R>
  static KEYROW_INLINE R ordered(const R& x) {
    return x;
  }

  template <std::size_t N>
  [[nodiscard]] KEYROW_INLINE Strip<N> load(std::size_t at) const {
    if constexpr (may_be(Dtype::float16)) {
      if (is(Dtype::float16)) return reg::cast<float>(reg::load<N>(reading<reg::half>(at)));
    }
    if constexpr (may_be(Dtype::bfloat16)) {
      if (is(Dtype::bfloat16)) return reg::cast<float>(reg::load<N>(reading<reg::bfloat16>(at)));
    }
    return reg::load<N>(reading<float>(at));
  }

  // As a Decoder is asked.
  template <std::size_t N>
  [[nodiscard]] KEYROW_INLINE Strip<N> load(std::size_t row, std::size_t column) const {
    return load<N>(row + column);
  }
  template <std::size_t N>
  KEYROW_INLINE void fetch(std::size_t row, std::size_t column) const {
    fetch<N>(row + column);
  }

  // Rounds to nearest.
  template <std::size_t N>
  KEYROW_INLINE void store(std::size_t at, const Strip<N>& x) const {
    if constexpr (may_be(Dtype::float16)) {
      if (is(Dtype::float16)) return write(at, reg::cast<reg::half>(x));
    }
    if constexpr (may_be(Dtype::bfloat16)) {
      if (is(Dtype::bfloat16)) return write(at, reg::cast<reg::bfloat16>(x));
    }
    write(at, x);
  }

  // Rounds as formulas/rounding.h says.
  template <std::size_t N>
  KEYROW_INLINE void store(std::size_t at, const Strip<N>& x, const StripNoise<N>& noise) const {
    if constexpr (may_be(Dtype::float16)) {
      if (is(Dtype::float16)) return write(at, reg::cast<reg::half>(dithered_float16(x, noise)));
    }
    if constexpr (may_be(Dtype::bfloat16)) {
      if (is(Dtype::bfloat16))
        return write(at, reg::cast<std::uint16_t>(dithered_bfloat16(x, noise) >> 16));
    }
    write(at, x);
  }

  template <std::size_t N, Intent For = to_read>
  KEYROW_INLINE void fetch(std::size_t at) const {
    if (is(Dtype::float32)) return prefetch<N, For>(reading<float>(at));
    prefetch<N, For>(reading<std::uint16_t>(at));
  }

 private:
  static constexpr bool may_be(Dtype dtype) { return Known == dtype || Known == any_dtype; }

  template <class T>
  [[nodiscard]] KEYROW_INLINE const T* reading(std::size_t at) const {
    return static_cast<const T*>(array.data) + at;
  }

  template <class T, std::size_t N>
  KEYROW_INLINE void write(std::size_t at, const reg::basic_reg<T, N>& x) const {
    reg::store(static_cast<T*>(array.data) + at, x);
  }
};

template <Dtype Known>
using Typed = std::integral_constant<Dtype, Known>;

// Calls kernel(strips, known), where `known` is a Typed: float32 unless `narrow`.
template <std::size_t Widest, class F>
KEYROW_INLINE void with_access(const Plan& plan, bool narrow, const F& kernel) {
  if (narrow) {
    run(FewStrips<std::min(Widest, accumulator_floats / 2)>{plan.dim},
        [kernel](auto strips) KEYROW_LAMBDA { kernel(strips, Typed<any_dtype>{}); });
  } else {
    with_strips<Widest>(
        plan, [kernel](auto strips) KEYROW_LAMBDA { kernel(strips, Typed<Dtype::float32>{}); });
  }
}

}  // namespace keyrow::cpu::KEYROW_TARGET
