// Builds a kernel's source for a GPU, and loads it. Tests link tests/simt's twin in its place.
#pragma once

#include <string>
#include <vector>

#include "runtime/cuda/driver.h"

namespace keyrow::fuse {

// The kernels stay loaded for the life of the process.
std::vector<cuda::Kernel> load_gpu_stages(const std::string& source, std::size_t count,
                                          const std::string& headers, Device device);

}  // namespace keyrow::fuse
