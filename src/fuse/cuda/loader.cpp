#include "fuse/cuda/loader.h"

#include <map>
#include <mutex>

#include "fuse/cuda/nvrtc.h"
#include "fuse/jit/cache.h"
#include "runtime/cuda/call.h"
#include "runtime/cuda/checked.h"

namespace keyrow::fuse {

std::vector<cuda::Kernel> load_gpu_stages(const std::string& source, std::size_t count,
                                          const std::string& headers, Device device) {
  const auto file = cached_cubin(source, headers, cuda::gpu_of(device).capability);

  // A library serves each GPU that can run it. CUDA may read its code as late as the first launch.
  struct Loaded {
    std::string cubin;
    cudaLibrary_t library = nullptr;
  };
  static std::mutex mutex;
  static auto& all = *new std::map<std::filesystem::path, Loaded>;
  const cuda::Call selected(device);
  const std::scoped_lock alone(mutex);
  Loaded& loaded = all[file];
  if (loaded.library == nullptr) {
    loaded.cubin = content_of(file);
    cudaLibrary_t library = nullptr;
    KEYROW_CHECKED(cudaLibraryLoadData, &library, loaded.cubin.data(), nullptr, nullptr, 0, nullptr,
                   nullptr, 0);
    loaded.library = library;
  }

  std::vector<cuda::Kernel> stages;
  for (std::size_t i = 0; i < count; ++i) {
    cudaKernel_t kernel = nullptr;
    KEYROW_CHECKED(cudaLibraryGetKernel, &kernel, loaded.library,
                   ("stage" + std::to_string(i)).c_str());
    stages.push_back(kernel);  // cudaLaunchKernel takes a handle in the place of a function.
  }
  return stages;
}

}  // namespace keyrow::fuse
