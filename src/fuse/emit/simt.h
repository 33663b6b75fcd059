// CUDA source for a plan. Stage n is the kernel `stage<n>`, which takes a kernel::GpuLaunch.
#pragma once

#include "fuse/plan.h"

namespace keyrow::fuse {

std::string emit_simt(Plan& plan);

}  // namespace keyrow::fuse
