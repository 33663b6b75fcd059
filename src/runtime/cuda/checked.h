// Turns the CUDA runtime's failures into exceptions.
#pragma once

#include <cuda_runtime_api.h>

#include "runtime/error.h"

namespace keyrow::cuda {

inline void check(cudaError_t result, const char* call) {
  if (result == cudaSuccess) return;
  cudaGetLastError();  // Or the next launch would report it again.
  if (result == cudaErrorMemoryAllocation) fail<OutOfMemory>("{} ran out of memory", call);
  fail<std::runtime_error>("{} failed: {}", call, cudaGetErrorString(result));
}

}  // namespace keyrow::cuda

#define KEYROW_CHECKED(function, ...) ::keyrow::cuda::check(function(__VA_ARGS__), #function)
