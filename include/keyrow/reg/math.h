// Transcendental functions.
#pragma once

#include "keyrow/reg/register.h"

// After target.h, which configures Highway.
#include <hwy/contrib/math/math-inl.h>

namespace keyrow::reg::inline KEYROW_TARGET::core {

// For positive, finite lanes.
template <float_operands R>
KEYROW_INLINE R log(const R& a) {
  return detail::lanewise(
      [](auto x) KEYROW_LAMBDA { return hn::Log(hn::DFromV<decltype(x)>{}, x); }, a);
}

}  // namespace keyrow::reg::inline KEYROW_TARGET::core
