// exp and log, on all floats.
#pragma once

#include <limits>

#include "keyrow/reg/operands.h"

// After target.h, which configures Highway.
#include <hwy/contrib/math/math-inl.h>

namespace keyrow::reg::inline KEYROW_TARGET::core {

template <float_operands R>
KEYROW_INLINE R exp(const R& a) {
  return detail::lanewise(
      [](auto x) KEYROW_LAMBDA {
        const hn::DFromV<decltype(x)> d;
        // Highway's range ends a little past these, where the results are zero and infinity.
        const auto inside = hn::Clamp(x, hn::Set(d, -105), hn::Set(d, 89));
        return hn::IfThenElse(hn::IsNaN(x), x, hn::Exp(d, inside));
      },
      a);
}

template <float_operands R>
KEYROW_INLINE R log(const R& a) {
  return detail::lanewise(
      [](auto x) KEYROW_LAMBDA {
        using Limits = std::numeric_limits<float>;
        const hn::DFromV<decltype(x)> d;
        const auto zero = hn::Zero(d);
        const auto infinity = hn::Set(d, Limits::infinity());
        const auto not_positive =
            hn::IfThenElse(hn::Eq(x, zero), hn::Neg(infinity), hn::Set(d, Limits::quiet_NaN()));
        const auto positive = hn::IfThenElse(hn::Eq(x, infinity), x, hn::Log(d, x));
        return hn::IfThenElse(hn::Gt(x, zero), positive, not_positive);
      },
      a);
}

}  // namespace keyrow::reg::inline KEYROW_TARGET::core
