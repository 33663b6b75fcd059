// Marks the functions that both the CPU's and the GPU's kernels inline.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define KEYROW_SHARED __device__ __forceinline__
#define KEYROW_UNROLLED _Pragma("unroll")
#else
#define KEYROW_SHARED __attribute__((always_inline)) inline
#define KEYROW_UNROLLED _Pragma("GCC unroll 8")
#endif

namespace keyrow {

// Several threads may raise one flag at once.
KEYROW_SHARED void raise_flag(std::uint32_t& flag) {
#ifdef __CUDACC__
  flag = 1;
#else
  __atomic_store_n(&flag, 1, __ATOMIC_RELAXED);
#endif
}

}  // namespace keyrow
