// Turns CUDA's failures into exceptions.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include "runtime/error.h"

namespace keyrow::cuda {

inline void check(cudaError_t result, const char* call) {
  if (result == cudaSuccess) return;
  cudaGetLastError();  // Or the next launch would report it again.
  if (result == cudaErrorMemoryAllocation) fail<OutOfMemory>("{} ran out of memory", call);
  fail<std::runtime_error>("{} failed: {}", call, cudaGetErrorString(result));
}

inline void check(CUresult result, const char* call) {
  if (result == CUDA_SUCCESS) return;
  if (result == CUDA_ERROR_OUT_OF_MEMORY) fail<OutOfMemory>("{} ran out of memory", call);
  fail<std::runtime_error>("{} failed with error {}", call, static_cast<int>(result));
}

// Looked up at run time, so that keyrow loads on a machine with no driver.
inline void* driver_function(const char* name) {
  void* function = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault), name);
  if (function == nullptr) fail<std::runtime_error>("the CUDA driver lacks {}", name);
  return function;
}

}  // namespace keyrow::cuda

#define KEYROW_CHECKED(function, ...) ::keyrow::cuda::check(function(__VA_ARGS__), #function)
#define KEYROW_DRIVER(function) \
  reinterpret_cast<decltype(&(function))>(::keyrow::cuda::driver_function(#function))
