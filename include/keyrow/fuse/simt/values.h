// What operations.h needs of the GPU, where each value is a scalar: a float, an int32 or an int64.
#pragma once

#include "keyrow/simt/numbers.h"

#define KEYROW_TARGET gpu
#define KEYROW_INLINE __device__ __forceinline__

namespace keyrow::fuse::kernel::inline KEYROW_TARGET {

using int8_t = signed char;
using uint8_t = unsigned char;
using int16_t = short;
using int32_t = int;
using uint32_t = unsigned;
using int64_t = long;
using uint64_t = unsigned long;
using Index = int64_t;

enum class half : unsigned short {};
enum class bfloat16 : unsigned short {};

template <class V>
concept Scalar = requires(V x) { x * x; };
template <class V>
concept Integer = requires(V x) { x % x; };

template <class V>
inline constexpr Index lanes_of = 1;
template <class... Vs>
inline constexpr Index widest = 1;

template <Index N, class V>
KEYROW_INLINE V spread(V x) {
  return x;
}

// From the type in memory to the type that is computed with.
KEYROW_INLINE float widen(half x) { return simt::from_float16(static_cast<unsigned short>(x)); }
KEYROW_INLINE float widen(bfloat16 x) {
  return simt::from_bfloat16(static_cast<unsigned short>(x));
}
KEYROW_INLINE Index widen(uint32_t x) { return x; }
KEYROW_INLINE auto widen(Scalar auto x) { return +x; }

template <class T, class V>
KEYROW_INLINE T narrow(V x) {
  return static_cast<T>(x);
}
template <>
KEYROW_INLINE half narrow<half, float>(float x) {
  return half{simt::to_float16(x)};
}
template <>
KEYROW_INLINE bfloat16 narrow<bfloat16, float>(float x) {
  return bfloat16{simt::to_bfloat16(x)};
}

KEYROW_INLINE float abs(float x) { return fabsf(x); }
KEYROW_INLINE float floor(float x) { return floorf(x); }
KEYROW_INLINE float sqrt(float x) { return sqrtf(x); }
KEYROW_INLINE float exp(float x) { return expf(x); }
KEYROW_INLINE float exp2(float x) { return exp2f(x); }
KEYROW_INLINE float log(float x) { return logf(x); }
KEYROW_INLINE float log2(float x) { return log2f(x); }
KEYROW_INLINE float log1p(float x) { return log1pf(x); }
KEYROW_INLINE float tanh(float x) { return tanhf(x); }
KEYROW_INLINE float erf(float x) { return erff(x); }
KEYROW_INLINE float pow(float x, float y) { return powf(x, y); }
KEYROW_INLINE float fmod(float x, float y) { return fmodf(x, y); }
KEYROW_INLINE float copysign(float x, float y) { return copysignf(x, y); }

}  // namespace keyrow::fuse::kernel::inline KEYROW_TARGET
