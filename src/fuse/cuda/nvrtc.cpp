#include "fuse/cuda/nvrtc.h"

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <nvrtc.h>

#include <memory>
#include <vector>

#include "fuse/jit/cache.h"
#include "fuse/jit/process.h"
#include "runtime/error.h"

namespace keyrow::fuse {
namespace {

// No fused multiply-add but those written, as on the CPU. Division and square root are exact by
// default.
constexpr const char* common_flags =
    "--std=c++20 --fmad=false --disable-warnings --ptxas-options=--verbose";

// Of the runtime's major version, whose cubins each driver that runs keyrow can load. The bare name
// also finds the copy that PyTorch has loaded.
void* open_library() {
  const std::string name = "libnvrtc.so." + std::to_string(CUDART_VERSION / 1000);
  if (void* const library = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL)) return library;
  for (const std::string& home : {environment("CUDA_HOME"), std::string("/usr/local/cuda")}) {
    const auto folder = std::filesystem::path(home) / "lib64";
    void* const library = home.empty() ? nullptr : dlopen((folder / name).c_str(), RTLD_NOW);
    if (library == nullptr) continue;
    // NVRTC opens this by its bare name, and would not look in its own folder.
    dlopen((folder / "libnvrtc-builtins.so").c_str(), RTLD_NOW);
    return library;
  }
  fail<std::runtime_error>(
      "fused kernels on a GPU need {}: import a PyTorch built for CUDA {}, or install that CUDA "
      "toolkit and set CUDA_HOME",
      name, CUDART_VERSION / 1000);
}

void* symbol(const char* name) {
  static void* const library = open_library();
  void* const found = dlsym(library, name);
  if (found == nullptr) fail<std::runtime_error>("NVRTC lacks {}", name);
  return found;
}

#define KEYROW_NVRTC(function) reinterpret_cast<decltype(&(function))>(symbol(#function))

void check(nvrtcResult result, const std::string& log = "") {
  if (result == NVRTC_SUCCESS) return;
  fail<std::runtime_error>("NVRTC could not build a kernel: {}\n{}",
                           KEYROW_NVRTC(nvrtcGetErrorString)(result), log.substr(0, 4000));
}

std::string fetch(nvrtcProgram program, auto get_size, auto get) {
  std::size_t size = 0;
  check(get_size(program, &size));
  std::string bytes(size, '\0');
  check(get(program, bytes.data()));
  return bytes;
}

}  // namespace

GpuCode compile_for_gpu(const std::string& source, const std::string& headers, int capability) {
  std::vector<std::string> flags = split(common_flags, ' ');
  flags.push_back("--gpu-architecture=sm_" + std::to_string(capability));
  for (const std::string& folder : split(headers, ':')) flags.push_back("--include-path=" + folder);
  std::vector<const char*> options;
  options.reserve(flags.size());
  for (const std::string& flag : flags) options.push_back(flag.c_str());

  nvrtcProgram program = nullptr;
  const auto destroy = KEYROW_NVRTC(nvrtcDestroyProgram);
  check(
      KEYROW_NVRTC(nvrtcCreateProgram)(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr));
  const std::unique_ptr<nvrtcProgram, decltype(destroy)> owner(&program, destroy);
  const nvrtcResult result =
      KEYROW_NVRTC(nvrtcCompileProgram)(program, static_cast<int>(options.size()), options.data());
  const std::string log =
      fetch(program, KEYROW_NVRTC(nvrtcGetProgramLogSize), KEYROW_NVRTC(nvrtcGetProgramLog));
  check(result, log);
  return {fetch(program, KEYROW_NVRTC(nvrtcGetPTXSize), KEYROW_NVRTC(nvrtcGetPTX)),
          fetch(program, KEYROW_NVRTC(nvrtcGetCUBINSize), KEYROW_NVRTC(nvrtcGetCUBIN)), log};
}

std::filesystem::path cached_cubin(const std::string& source, const std::string& headers,
                                   int capability) {
  int major = 0;
  int minor = 0;
  check(KEYROW_NVRTC(nvrtcVersion)(&major, &minor));
  const std::string key =
      formatted("{}.{} {} {}\n{}", major, minor, capability, common_flags, source);
  return cached_file(key, headers, ".cubin",
                     [&] { return compile_for_gpu(source, headers, capability).cubin; });
}

}  // namespace keyrow::fuse
