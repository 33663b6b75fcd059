// All that a generated CPU kernel includes. It leaves out the standard headers that reg.h needs for
// its tensors: GCC instantiates their templates again for each kernel, even when precompiled.
#pragma once

#include <cstdlib>  // Highway calls abort, but with HWY_NO_LIBCXX does not declare it.

#include "keyrow/fuse/kernel/accumulators.h"
#include "keyrow/fuse/kernel/checks.h"
#include "keyrow/fuse/kernel/operations.h"
#include "keyrow/fuse/kernel/strips.h"
