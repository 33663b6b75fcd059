// CUB's sort, for host code that nvcc does not compile.
#pragma once

#include <cuda_runtime_api.h>

#include "runtime/cuda/driver.h"

namespace keyrow::cuda {

// With a null `work`, it only sets `bytes` to what it needs.
cudaError_t cub_sort(void* work, std::size_t& bytes, Driver::Pairs from, Driver::Pairs to,
                     std::size_t count, int bits, Stream stream);

}  // namespace keyrow::cuda
