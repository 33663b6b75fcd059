// For .cu files. A kernel is a job's struct, a function `run` on it, and KEYROW_KERNEL.
#pragma once

#include "cuda/kernels/launch.h"

#define KEYROW_DEVICE __device__ __forceinline__

namespace keyrow::cuda {

inline constexpr unsigned warp_lanes = 32;
inline constexpr unsigned whole_warp = ~0U;

// The compiler cannot tell that a pointer read from a job is not to shared or local memory.
template <class T>
KEYROW_DEVICE T* global(T* pointer) {
#ifdef __CUDACC__
  __builtin_assume(__isGlobal(pointer));
#endif
  return pointer;
}

// The threads of one job, which are whole blocks. They may be fewer than were asked for.
struct Grid {
  unsigned thread;
  unsigned threads;

  template <class F>
  KEYROW_DEVICE void each_item(std::size_t count, const F& work) const {
    for (std::size_t i = thread; i < count; i += threads) work(i);
  }

  // For work with shuffles: a warp's lanes all take each turn, and some may get i >= count.
  template <class F>
  KEYROW_DEVICE void each_item_by_warps(std::size_t count, const F& work) const {
    each_item((count + warp_lanes - 1) / warp_lanes * warp_lanes, work);
  }

  // Calls work(i, lane) on `lanes` neighbouring threads for each item.
  template <class F>
  KEYROW_DEVICE void each_group(std::size_t count, unsigned lanes, const F& work) const {
    const unsigned groups = threads / lanes;
    const unsigned group = thread / lanes;
    if (group == groups) return;
    for (std::size_t i = group; i < count; i += groups) work(i, thread - (group * lanes));
  }
};

// std::visit may call through a table of the host's functions.
template <class... Kinds, class F>
KEYROW_DEVICE void with_kind(const std::variant<Kinds...>& job, const F& work) {
  const auto if_held = [&](const auto* held) {
    if (held != nullptr) work(*held);
  };
  (if_held(std::get_if<Kinds>(&job)), ...);
}

// With __launch_bounds__, ptxas spills to fit one more block. A `run` that takes its job by value
// keeps it in registers.
template <class K>
__global__ void entry(const __grid_constant__ Launch<K> launch) {
  const std::size_t job = segment_of(blockIdx.x, launch.first_blocks, launch.count);
  const unsigned first = launch.first_blocks[job];
  run(launch.jobs[job], Grid{((blockIdx.x - first) * block_threads) + threadIdx.x,
                             (launch.first_blocks[job + 1] - first) * block_threads});
}

template <class K>
Kernel kernel_of() {
#ifdef __CUDACC__
  return reinterpret_cast<Kernel>(&entry<K>);
#else
  return reinterpret_cast<Kernel>(
      +[](const void* launch) { entry(*static_cast<const Launch<K>*>(launch)); });
#endif
}

}  // namespace keyrow::cuda

#define KEYROW_KERNEL(...) template Kernel kernel_of<__VA_ARGS__>()
