// The twin of src/fuse/cuda/loader.cpp: the C++ compiler builds the same source for the emulator.
#include <dlfcn.h>
#include <unistd.h>

#include <fstream>
#include <future>

#include "fuse/cuda/loader.h"
#include "fuse/cuda/nvrtc.h"
#include "fuse/jit/cache.h"
#include "fuse/jit/process.h"
#include "keyrow/fuse/program.h"
#include "runtime/error.h"

namespace keyrow::fuse {
namespace {

// Signed overflow traps, because NVRTC may assume that there is none.
constexpr const char* flags =
    "c++ -std=c++20 -O0 -pipe -w -fPIC -shared -nostdinc++ -fno-exceptions -ffp-contract=off "
    "-fsanitize=alignment,signed-integer-overflow,integer-divide-by-zero "
    "-fsanitize-undefined-trap-on-error";

std::string build(const std::string& source, const std::string& headers) {
  const std::string stem = cache_folder() + "/draft-" + std::to_string(gettid());
  std::ofstream(stem + ".cpp") << source;
  std::vector<std::string> command = split(flags, ' ');
  command[0] = find_program(command[0]);
  for (const std::string& folder : split(headers, ':')) command.push_back("-I" + folder);
  command.insert(command.end(),
                 {"-include", KEYROW_SIMT_BUILTINS, stem + ".cpp", "-o", stem + ".so"});
  const Outcome outcome = run_program(command);
  if (!outcome.succeeded) fail<std::runtime_error>("{}{}", outcome.output.substr(0, 4000), source);
  std::string library = read_file(stem + ".so");
  for (const char* const ending : {".cpp", ".so"}) std::filesystem::remove(stem + ending);
  return library;
}

// So each kernel that a test runs is also known to build for an H100, and to fit its registers.
void check_for_sm_90([[maybe_unused]] const std::string& source,
                     [[maybe_unused]] const std::string& headers) {
#ifdef KEYROW_HAS_NVRTC
  const std::string log = compile_for_gpu(source, headers, 90).log;
  if (log.find(" 0 bytes spill stores") == std::string::npos) {
    fail<std::logic_error>("ptxas said: {}", log);
  }
  for (const std::string& line : split(log, '\n')) {
    if (line.find("spill stores") != std::string::npos &&
        line.find(" 0 bytes spill stores") == std::string::npos) {
      fail<std::logic_error>("a kernel spills: {}{}", log, source);
    }
  }
#endif
}

// Kernels call the scheduler, which Python loads in a module with private symbols.
void share_symbols() {
  Dl_info self;
  dladdr(reinterpret_cast<void*>(&share_symbols), &self);
  dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);
}

}  // namespace

std::vector<cuda::Kernel> load_gpu_stages(const std::string& source, std::size_t count,
                                          const std::string& headers, Device) {
  std::ostringstream whole;
  whole << source << "using keyrow::fuse::kernel::Launch;\n";
  for (std::size_t i = 0; i < count; ++i) {
    whole << "extern \"C\" void entry" << i
          << "(const Launch* launch) { keyrow::fuse::kernel::stage" << i << "(*launch); }\n";
  }
  const auto file =
      cached_file(flags + read_file(KEYROW_SIMT_BUILTINS) + whole.str(), headers, ".so", [&] {
        auto checked = std::async(std::launch::async, check_for_sm_90, source, headers);
        std::string library = build(whole.str(), headers);
        checked.get();
        return library;
      });

  share_symbols();
  void* const library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) fail<std::runtime_error>("{}", dlerror());
  std::vector<cuda::Kernel> stages(count);
  for (std::size_t i = 0; i < count; ++i)
    stages[i] = dlsym(library, ("entry" + std::to_string(i)).c_str());
  return stages;
}

}  // namespace keyrow::fuse
