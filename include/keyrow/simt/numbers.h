// What all GPU kernels share: 16-bit floats and wide accesses. NVRTC reads it, so it includes
// nothing.
#pragma once

namespace keyrow::simt {

__device__ __forceinline__ float from_float16(unsigned short bits) {
#ifdef __CUDACC__
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
#else
  return __half2float(bits);
#endif
}

__device__ __forceinline__ unsigned short to_float16(float x) {
#ifdef __CUDACC__
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
#else
  return __float2half_rn(x);
#endif
}

__device__ __forceinline__ float from_bfloat16(unsigned short bits) {
  return __uint_as_float(static_cast<unsigned>(bits) << 16);
}

// To nearest, ties to even. GPUs before sm_80 have no instruction for it.
__device__ __forceinline__ unsigned short to_bfloat16(float x) {
  const unsigned bits = __float_as_uint(x);
  const bool nan = (bits & 0x7FFFFFFFU) > 0x7F800000U;
  return static_cast<unsigned short>(
      (nan ? bits | 0x400000U : bits + 0x7FFFU + ((bits >> 16) & 1U)) >> 16);
}

// Moves in accesses of up to 16 bytes. Its address must be aligned as the type is.
template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
  T at[N];
};

template <int N, class T>
__device__ __forceinline__ Pack<T, N> load(const T* from) {
  return *reinterpret_cast<const Pack<T, N>*>(from);
}

// To global memory.
template <class T, int N>
__device__ __forceinline__ void store(T* to, const Pack<T, N>& pack) {
#ifdef __CUDACC__
  // The compiler splits up some plain stores, even of its own vector types.
  if constexpr (sizeof(pack) >= 8) {
    unsigned words[sizeof(pack) / 4];
    memcpy(words, &pack, sizeof(pack));
    if constexpr (sizeof(pack) == 8)
      __stwb(reinterpret_cast<uint2*>(to), make_uint2(words[0], words[1]));
#pragma unroll
    for (int i = 0; i < static_cast<int>(sizeof(pack) / 16); ++i) {
      const unsigned* const four = words + (4 * i);
      __stwb(reinterpret_cast<uint4*>(to) + i, make_uint4(four[0], four[1], four[2], four[3]));
    }
    return;
  }
#endif
  *reinterpret_cast<Pack<T, N>*>(to) = pack;
}

}  // namespace keyrow::simt
