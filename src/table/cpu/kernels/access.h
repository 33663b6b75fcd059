// Reads and writes strips of an array as float32, whatever it stores.
#pragma once

#include "table/cpu/kernels/strips.h"
#include "table/formulas/rounding.h"

namespace keyrow::cpu::KEYROW_TARGET {

template <std::size_t N>
using Strip = reg::basic_reg<float, N>;

// `Array` is Source or Target. Unless `Narrow`, it must hold float32. A narrow access branches on
// the type, always the same way, which costs less than compiling each kernel for each pair of types.
template <class Array, bool Narrow>
struct Access {
  Array array;

  [[nodiscard]] KEYROW_INLINE bool is(Dtype dtype) const {
    return dtype == (Narrow ? array.dtype : Dtype::float32);
  }

  template <std::size_t N>
  [[nodiscard]] KEYROW_INLINE Strip<N> load(std::size_t at) const {
    if constexpr (Narrow) {
      if (is(Dtype::float16)) return reg::cast<float>(reg::load<N>(reading<reg::half>(at)));
      if (is(Dtype::bfloat16)) return reg::cast<float>(reg::load<N>(reading<reg::bfloat16>(at)));
    }
    return reg::load<N>(reading<float>(at));
  }

  // Rounds to nearest.
  template <std::size_t N>
  KEYROW_INLINE void store(std::size_t at, const Strip<N>& x) const {
    if constexpr (Narrow) {
      if (is(Dtype::float16)) return write(at, reg::cast<reg::half>(x));
      if (is(Dtype::bfloat16)) return write(at, reg::cast<reg::bfloat16>(x));
    }
    write(at, x);
  }

  // Rounds stochastically.
  template <std::size_t N>
  KEYROW_INLINE void store(std::size_t at, const Strip<N>& x,
                           const reg::basic_reg<std::uint32_t, N>& noise) const {
    if (is(Dtype::float16)) return write(at, reg::cast<reg::half>(round_to_float16(x, noise)));
    if (is(Dtype::float32)) return write(at, x);
    const auto bits = reg::bit_cast<std::uint32_t>(round_to_bfloat16(x, noise));
    write(at, reg::cast<std::uint16_t>(bits >> 16));
  }

  template <std::size_t N, Intent For = to_read>
  KEYROW_INLINE void fetch(std::size_t at) const {
    if (is(Dtype::float32)) return prefetch<N, For>(reading<float>(at));
    prefetch<N, For>(reading<std::uint16_t>(at));
  }

 private:
  template <class T>
  [[nodiscard]] KEYROW_INLINE const T* reading(std::size_t at) const {
    return static_cast<const T*>(array.data) + at;
  }

  template <class T, std::size_t N>
  KEYROW_INLINE void write(std::size_t at, const reg::basic_reg<T, N>& x) const {
    reg::store(static_cast<T*>(array.data) + at, x);
  }
};

// Calls kernel(strips, narrow), as with_strips does. `narrow` is a bool_constant for Access.
template <std::size_t Widest, class F>
KEYROW_INLINE void with_access(const Plan& plan, bool narrow, const F& kernel) {
  if (narrow) {
    run(ManyStrips<Widest>{plan.dim},
        [kernel](auto strips) KEYROW_LAMBDA { kernel(strips, std::true_type{}); });
  } else {
    with_strips<Widest>(plan,
                        [kernel](auto strips) KEYROW_LAMBDA { kernel(strips, std::false_type{}); });
  }
}

}  // namespace keyrow::cpu::KEYROW_TARGET
