// Builds a kernel's source for this CPU, and loads it.
#pragma once

#include <exception>
#include <string>
#include <vector>

#include "keyrow/fuse/kernel/abi.h"

namespace keyrow::fuse {

// What a stage throws when one of its checks fails.
struct Fault : std::exception {
  Fault(kernel::Index check, kernel::Index value, kernel::Index limit)
      : check(check), value(value), limit(limit) {}

  kernel::Index check, value, limit;
};

using StageFunction = void (*)(const kernel::Launch&);

// The functions stay loaded for the life of the process.
std::vector<StageFunction> load_stages(const std::string& source, std::size_t count,
                                       const std::string& headers);

}  // namespace keyrow::fuse
