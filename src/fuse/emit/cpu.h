// C++ source for a plan. Stage n is `extern "C" void stage<n>(const kernel::Launch&)`.
#pragma once

#include "fuse/plan.h"

namespace keyrow::fuse {

std::string emit_cpu(Plan& plan);

}  // namespace keyrow::fuse
