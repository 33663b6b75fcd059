// CUB's algorithms, for host code that nvcc does not compile.
#pragma once

#include <cuda_runtime_api.h>

#include "runtime/cuda/driver.h"

namespace keyrow::cuda {

// With a null `work`, these only set `bytes` to what they need.
cudaError_t cub_sort(void* work, std::size_t& bytes, Driver::Pairs from, Driver::Pairs to,
                     std::size_t count, int bits, Stream stream);
cudaError_t cub_exclusive_sum(void* work, std::size_t& bytes, std::uint32_t* in_place,
                              std::size_t count, Stream stream);

}  // namespace keyrow::cuda
