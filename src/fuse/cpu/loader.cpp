#include "fuse/cpu/loader.h"

#include <dlfcn.h>

#include <cmath>
#include <map>
#include <mutex>

#include "fuse/cpu/target.h"
#include "fuse/jit/cache.h"
#include "keyrow/runtime.h"
#include "runtime/error.h"

namespace keyrow::fuse {

// KEYROW_EACH_ISA is EACH(name) for each instruction set that was built.
#define EACH(isa) extern const Target isa##_target;
KEYROW_EACH_ISA
#undef EACH

namespace {

const Target& target() {
#define EACH(isa) {#isa, &isa##_target},
  const std::map<std::string_view, const Target*> targets{KEYROW_EACH_ISA};
#undef EACH
  return *targets.at(instruction_set());
}

void* require(void* found) {
  if (found == nullptr) fail<std::runtime_error>("cannot load a kernel: {}", dlerror());
  return found;
}

}  // namespace

std::vector<StageFunction> load_stages(const std::string& source, std::size_t count,
                                       const std::string& headers) {
  const auto path = cached_library(source, headers, target().flags);
  void* const library = require(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL));

  // Another program may be running the same library already.
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  auto& host = *static_cast<kernel::Host*>(require(dlsym(library, "keyrow_host")));
  if (host.fail == nullptr) {
    host = target().host();
    host.fmod = std::fmod;
    host.fail = [](kernel::Index check, kernel::Index value, kernel::Index limit) {
      throw Fault(check, value, limit);
    };
  }

  std::vector<StageFunction> stages(count);
  for (std::size_t i = 0; i < count; ++i) {
    const std::string name = "stage" + std::to_string(i);
    stages[i] = reinterpret_cast<StageFunction>(require(dlsym(library, name.c_str())));
  }
  return stages;
}

}  // namespace keyrow::fuse
