// Binds reg to the one instruction set that this translation unit is compiled for.
#pragma once

#ifndef HWY_HEADER_ONLY
#define HWY_HEADER_ONLY
#endif

// Highway passes over SSE4 and AVX2 unless AES is on too, which -march=x86-64-v3 leaves off.
#if !(defined(__AES__) && defined(__PCLMUL__)) && !defined(HWY_DISABLE_PCLMUL_AES)
#define HWY_DISABLE_PCLMUL_AES
#endif

// Sizeless vectors cannot be class members.
#ifndef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS (HWY_ALL_SVE | HWY_RVV)
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstddef>
#include <utility>

// Registers stay in registers only if each operation, and each lambda in it, is inlined.
// Without optimization that gains nothing, and makes builds several times slower.
#ifdef __OPTIMIZE__
#define KEYROW_LAMBDA __attribute__((always_inline))
#else
#define KEYROW_LAMBDA
#endif
#define KEYROW_INLINE inline KEYROW_LAMBDA

// Each instruction set has its own inline namespace, so one program can link several.
#define KEYROW_TARGET HWY_NAMESPACE

static_assert(HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128,
              "keyrow::reg needs x86-64 or AArch64");

namespace keyrow::reg::inline KEYROW_TARGET::core {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr std::size_t native_bytes = HWY_MAX_BYTES;
inline constexpr std::size_t ascend_bytes = 256;

namespace detail {

// N lanes are held in one or more hardware vectors, the parts.
template <class Lane, std::size_t N>
using part_tag = hn::FixedTag<Lane, std::min(N, native_bytes / sizeof(Lane))>;

// A whole register fits in `count` elements at each offset below this.
constexpr std::size_t whole_starts(std::size_t count, std::size_t lanes) {
  // No conditional, which GCC would turn into a branch inside the caller's loop.
  const std::size_t starts = count - (lanes - 1);
  return starts & ((starts >> 63) - 1);
}

template <std::size_t Parts, class F>
KEYROW_INLINE void each_part(F f) {
  if constexpr (Parts <= 8) {
    [&]<std::size_t... I>(std::index_sequence<I...>)
        KEYROW_LAMBDA { (f(I), ...); }(std::make_index_sequence<Parts>{});
  } else {  // Too many to keep in registers, so unrolling would only slow the compiler.
    for (std::size_t i = 0; i < Parts; ++i) f(i);
  }
}

}  // namespace detail
}  // namespace keyrow::reg::inline KEYROW_TARGET::core
