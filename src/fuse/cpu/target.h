// What a kernel needs to be built and loaded for one instruction set.
#pragma once

#include "keyrow/fuse/kernel/abi.h"

namespace keyrow::fuse {

struct Target {
  const char* flags;
  kernel::Host (*host)();  // With the maths on registers filled in.
};

}  // namespace keyrow::fuse
