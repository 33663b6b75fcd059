// On the CPU a check that fails throws.
#pragma once

#include "keyrow/fuse/kernel/operations.h"

namespace keyrow::fuse::kernel::inline KEYROW_TARGET {

KEYROW_INLINE void require(bool holds, Index check, Index value, Index limit) {
  if (holds) [[likely]]
    return;
  keyrow_host.fail(check, value, limit);
  __builtin_unreachable();
}

// `value`, which must be in [0, limit).
KEYROW_INLINE Index checked(Index value, Index limit, Index check) {
  require(within(value, 0, limit), check, value, limit);
  return value;
}

KEYROW_INLINE Index wrapped(Index value, Index limit, Index check) {
  const Index position = wrap(value, limit);
  require(within(position, 0, limit), check, value, limit);
  return position;
}

template <Integer T>
KEYROW_INLINE T nonzero(T divisor, Index check) {
  require(divisor != 0, check, 0, 0);
  return divisor;
}

}  // namespace keyrow::fuse::kernel::inline KEYROW_TARGET
