// Cuts a row into strips of whole registers, so that no dim needs a masked load or store.
#pragma once

#include "cpu/kernels/target.h"

namespace keyrow::cpu::KEYROW_TARGET {

inline constexpr std::size_t line_floats = 16;

// The widest strip that fits the registers as an accumulator.
inline constexpr std::size_t accumulator_floats = 8 * reg::reg_tensor<float>::lanes;

template <std::size_t N>
using Lanes = std::integral_constant<std::size_t, N>;

template <std::size_t Dim>
struct OneStrip {
  static constexpr std::size_t dim = Dim;

  template <class F>
  KEYROW_INLINE void each(const F& strip) const {
    strip(Lanes<Dim>{}, std::size_t{0});
  }
};

// Strips of Widest, then one for each bit of the remainder.
template <std::size_t Widest>
struct ManyStrips {
  std::size_t dim;

  template <class F>
  KEYROW_INLINE void each(const F& strip) const {
    std::size_t column = 0;
    for (; column + Widest <= dim; column += Widest) strip(Lanes<Widest>{}, column);
    if (column != dim) rest<Widest / 2>(strip, column);
  }

  template <std::size_t N, class F>
  KEYROW_INLINE void rest(const F& strip, std::size_t column) const {
    if ((dim & N) != 0) strip(Lanes<N>{}, column);
    if constexpr (N > 1) rest<N / 2>(strip, column + (dim & N));
  }
};

// Strips of Widest, then of 8, of 4 and of 1. For 16-bit code, which is slow to compile.
template <std::size_t Widest>
struct FewStrips {
  std::size_t dim;

  template <class F>
  KEYROW_INLINE void each(const F& strip) const {
    std::size_t column = 0;
    for (; column + Widest <= dim; column += Widest) strip(Lanes<Widest>{}, column);
    if constexpr (Widest > 8) {
      for (; column + 8 <= dim; column += 8) strip(Lanes<8>{}, column);
    }
    if constexpr (Widest > 4) {
      for (; column + 4 <= dim; column += 4) strip(Lanes<4>{}, column);
    }
    for (; column < dim; ++column) strip(Lanes<1>{}, column);
  }
};

// Its own function for each shape, so that each gets all the registers.
template <class Strips, class F>
[[gnu::noinline]] void run(Strips strips, const F& kernel) {
  const F local = kernel;  // Stores through float pointers cannot alias a local copy.
  local(strips);
}

// Calls kernel(strips). Then strips.each(f) calls f(lanes, column) for each strip of a row.
template <std::size_t Widest, std::size_t Try = Widest, class F>
KEYROW_INLINE void with_strips(const Plan& plan, const F& kernel) {
  if constexpr (Try < 4) {
    run(ManyStrips<Widest>{plan.dim}, kernel);
  } else if (plan.one_strip && plan.dim == Try) {
    run(OneStrip<Try>{}, kernel);
  } else {
    with_strips<Widest, Try / 2>(plan, kernel);
  }
}

// Fetching to write also takes the line from the other cores, which read it in the forward pass.
enum Intent : std::uint8_t { to_read, to_write };

// The last element covers a strip that straddles one line more than its size needs.
template <std::size_t N, Intent For, class T>
KEYROW_INLINE void prefetch(const T* strip) {
#pragma GCC unroll 8
  for (std::size_t i = 0; i < N; i += 64 / sizeof(T)) __builtin_prefetch(strip + i, For);
  if constexpr (N > 1) __builtin_prefetch(strip + N - 1, For);
}

}  // namespace keyrow::cpu::KEYROW_TARGET
