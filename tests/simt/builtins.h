// CUDA's built-ins for a host compiler. With this header first, a kernel's source is plain C++.
#pragma once

#include <math.h>  // NOLINT(modernize-deprecated-headers): kernels call ::sqrtf and the like.

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): CUDA's own names.
#define __device__
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)
#define __forceinline__ inline
#define __shared__ static  // One block runs at a time.

#pragma GCC visibility push(default)
namespace simt {

struct Axes {
  unsigned x;
};

// Lets other threads of the block run, at random.
void maybe_yield();
// Waits for the lanes of `mask`, and gives what each lane of the warp passed.
const unsigned long long* exchange(unsigned mask, unsigned long long value);
void barrier();

extern Axes thread, block, blocks;

}  // namespace simt
#pragma GCC visibility pop

#define threadIdx ::simt::thread
#define blockIdx ::simt::block
#define gridDim ::simt::blocks
inline constexpr simt::Axes blockDim{256};

inline void __syncthreads() { simt::barrier(); }
inline void __syncwarp(unsigned mask = ~0U) { simt::exchange(mask, 0); }

template <class T>
T __shfl_sync(unsigned mask, T value, unsigned from, unsigned width = 32) {
  unsigned long long bits = 0;
  __builtin_memcpy(&bits, &value, sizeof(T));
  const unsigned long long* const all = simt::exchange(mask, bits);
  const unsigned lane = (threadIdx.x % 32 / width * width) + (from % width);
  if (((mask >> lane) & 1U) == 0) __builtin_trap();
  __builtin_memcpy(&value, &all[lane], sizeof(T));
  return value;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, unsigned flip) {
  return __shfl_sync(mask, value, threadIdx.x ^ flip);
}

inline unsigned __ballot_sync(unsigned mask, bool value) {
  const unsigned long long* const all = simt::exchange(mask, static_cast<unsigned>(value));
  unsigned set = 0;
  for (unsigned lane = 0; lane < 32; ++lane) set |= static_cast<unsigned>(all[lane] != 0) << lane;
  return set & mask;
}

namespace simt {

template <class T, class F>
T atomically(T* at, const F& next) {
  maybe_yield();
  const T old = *at;
  *at = next(old);
  maybe_yield();
  return old;
}

template <class T>
using Same = decltype(T());

}  // namespace simt

// No atomic takes a float, so a kernel cannot make a sum depend on the schedule.
#define KEYROW_SIMT_ATOMIC(name, next)                             \
  template <class T>                                               \
    requires(T(1) / 2 == 0 && sizeof(T) >= 4)                      \
  T name(T* at, simt::Same<T> x) {                                 \
    return simt::atomically(at, [x](T old) -> T { return next; }); \
  }
KEYROW_SIMT_ATOMIC(atomicAdd, old + x)
KEYROW_SIMT_ATOMIC(atomicOr, old | x)
KEYROW_SIMT_ATOMIC(atomicMin, x < old ? x : old)
KEYROW_SIMT_ATOMIC(atomicMax, x > old ? x : old)

template <class T>
T atomicCAS(T* at, simt::Same<T> expected, simt::Same<T> x) {
  return simt::atomically(at, [=](T old) { return old == expected ? x : old; });
}

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __clzll(long long x) { return x == 0 ? 64 : __builtin_clzll(x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }

#if defined(__FLT16_MAX__) && !defined(__aarch64__)
using __half = _Float16;
#else
using __half = __fp16;  // On x86, Clang 14 converts it only with -mf16c.
#endif
inline float __half2float(unsigned short x) { return __builtin_bit_cast(__half, x); }
inline unsigned short __float2half_rn(float x) {
  return __builtin_bit_cast(unsigned short, static_cast<__half>(x));
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
