// Marks the functions that both the CPU's and the GPU's kernels inline.
#pragma once

#ifdef __CUDACC__
#define KEYROW_SHARED __device__ __forceinline__
#define KEYROW_UNROLLED _Pragma("unroll")
#else
#define KEYROW_SHARED [[gnu::always_inline]] inline
#define KEYROW_UNROLLED _Pragma("GCC unroll 8")
#endif
