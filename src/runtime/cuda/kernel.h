// For .cu files. A kernel is a struct of arguments, a function `run` on it, and KEYROW_KERNEL.
#pragma once

#include <cstddef>

#include "runtime/cuda/driver.h"

#define KEYROW_DEVICE __device__ __forceinline__

namespace keyrow::cuda {

inline constexpr unsigned warp_lanes = 32;
inline constexpr unsigned whole_warp = ~0U;

KEYROW_DEVICE unsigned thread_number() { return (blockIdx.x * block_threads) + threadIdx.x; }
KEYROW_DEVICE unsigned thread_count() { return gridDim.x * block_threads; }

template <class F>
KEYROW_DEVICE void each_item(std::size_t count, const F& work) {
  for (std::size_t i = thread_number(); i < count; i += thread_count()) work(i);
}

// For work with shuffles: a warp's lanes all take each turn, and some may get i >= count.
template <class F>
KEYROW_DEVICE void each_item_by_warps(std::size_t count, const F& work) {
  each_item((count + warp_lanes - 1) / warp_lanes * warp_lanes, work);
}

// Calls work(i, lane) on `lanes` neighbouring threads for each item.
template <class F>
KEYROW_DEVICE void each_group(std::size_t count, unsigned lanes, const F& work) {
  const unsigned groups = thread_count() / lanes;
  const unsigned group = thread_number() / lanes;
  if (group == groups) return;
  for (std::size_t i = group; i < count; i += groups) work(i, thread_number() - (group * lanes));
}

// With __launch_bounds__, ptxas spills to fit one more block.
template <class K>
__global__ void entry(const __grid_constant__ K argument) {
  run(argument);
}

template <class K>
Kernel kernel_of() {
#ifdef __CUDACC__
  return reinterpret_cast<Kernel>(&entry<K>);
#else
  return reinterpret_cast<Kernel>(+[](const void* k) { entry(*static_cast<const K*>(k)); });
#endif
}

}  // namespace keyrow::cuda

#define KEYROW_KERNEL(...) template Kernel kernel_of<__VA_ARGS__>()
