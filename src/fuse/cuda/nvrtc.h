// NVRTC, which is opened when the first kernel is built. It needs no GPU.
#pragma once

#include <filesystem>
#include <string>

namespace keyrow::fuse {

struct GpuCode {
  std::string ptx;
  std::string cubin;
  std::string log;  // With each kernel's registers and spills.
};

// `capability` is 90 for sm_90.
GpuCode compile_for_gpu(const std::string& source, const std::string& headers, int capability);

// The cubin's entry in the kernel cache.
std::filesystem::path cached_cubin(const std::string& source, const std::string& headers,
                                   int capability);

}  // namespace keyrow::fuse
