// The one argument of each kernel: a list of jobs, each with blocks of its own.
#pragma once

#include "pipeline/jobs.h"
#include "runtime/cuda/driver.h"

namespace keyrow::cuda {

using Word = unsigned long long;  // As the atomics spell it.

// How many times over a kernel's blocks may fill the GPU. Starting a block takes time, so light and
// even work gets few. More blocks balance work that differs from item to item.
template <class K>
inline constexpr unsigned waves = 1;

template <class K>
struct Launch {
  const K* jobs;
  const std::uint32_t* first_blocks;  // Of each job, and then the end.
  std::size_t count;
};

// The kernel whose jobs are Ks. grid.h defines it for each K.
template <class K>
Kernel kernel_of();

}  // namespace keyrow::cuda
