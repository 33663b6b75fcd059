// Exponentials, logarithms, tanh and erf, on all floats.
#pragma once

#include <limits>

#include "keyrow/reg/operands.h"

// After target.h, which configures Highway.
#include <hwy/contrib/math/math-inl.h>

namespace keyrow::reg::inline KEYROW_TARGET::core {
namespace detail {

// Highway's functions are valid over a range. This adds the rest, for one that is constant outside
// [low, high].
template <class V, class F>
KEYROW_INLINE V saturating(V x, float low, float high, F function) {
  const hn::DFromV<V> d;
  const V inside = hn::Clamp(x, hn::Set(d, low), hn::Set(d, high));
  return hn::IfThenElse(hn::IsNaN(x), x, function(d, inside));
}

// The same for a logarithm, which is minus infinity at `pole` and NaN below it.
template <class V>
KEYROW_INLINE V logarithmic(V x, float pole, V above_pole) {
  using Limits = std::numeric_limits<float>;
  const hn::DFromV<V> d;
  const V infinity = hn::Set(d, Limits::infinity());
  const V rest = hn::IfThenElse(hn::Eq(x, hn::Set(d, pole)), hn::Neg(infinity),
                                hn::Set(d, Limits::quiet_NaN()));
  return hn::IfThenElse(hn::Gt(x, hn::Set(d, pole)),
                        hn::IfThenElse(hn::Eq(x, infinity), x, above_pole), rest);
}

// The constant term comes first.
template <class V, class... Rest>
KEYROW_INLINE V polynomial(V x, float constant, Rest... rest) {
  const V term = hn::Set(hn::DFromV<V>{}, constant);
  if constexpr (sizeof...(rest) == 0) {
    return term;
  } else {
    return hn::MulAdd(polynomial(x, rest...), x, term);
  }
}

// Least-squares fits: of erf(x) / x below 1, and of log(erfc(x)) from 1 to 4.
template <class D, class V>
KEYROW_INLINE V error_function(D d, V x) {
  const V one = hn::Set(d, 1);
  const V size = hn::Abs(x);
  const V near =
      hn::Mul(size, polynomial(hn::Mul(x, x), 1.1283791F, -0.37612626F, 0.11283597F, -0.026854329F,
                               0.005189312F, -0.0008018855F, 7.8824974e-05F));
  const V log_rest =
      polynomial(hn::Sub(size, one), -1.8496056F, -2.6389675F, -0.8431084F, -0.04155609F,
                 0.010028538F, -0.001991371F, 0.00027863454F, -1.9585674e-05F);
  const V far = hn::Sub(one, hn::Exp(d, log_rest));
  return hn::CopySignToAbs(hn::IfThenElse(hn::Lt(size, one), near, far), x);
}

}  // namespace detail

#define KEYROW_SATURATING(name, function, low, high)                                        \
  template <float_operands R>                                                               \
  KEYROW_INLINE R name(const R& a) {                                                        \
    const auto inside = [](auto d, auto x) KEYROW_LAMBDA { return function(d, x); };        \
    return detail::lanewise(                                                                \
        [&](auto x) KEYROW_LAMBDA { return detail::saturating(x, low, high, inside); }, a); \
  }
KEYROW_SATURATING(exp, hn::Exp, -105, 89)
KEYROW_SATURATING(exp2, hn::Exp2, -151, 128)
KEYROW_SATURATING(tanh, hn::Tanh, -10, 10)
KEYROW_SATURATING(erf, detail::error_function, -4, 4)
#undef KEYROW_SATURATING

#define KEYROW_LOGARITHM(name, function, pole)                                         \
  template <float_operands R>                                                          \
  KEYROW_INLINE R name(const R& a) {                                                   \
    return detail::lanewise(                                                           \
        [](auto x) KEYROW_LAMBDA {                                                     \
          return detail::logarithmic(x, pole, function(hn::DFromV<decltype(x)>{}, x)); \
        },                                                                             \
        a);                                                                            \
  }
KEYROW_LOGARITHM(log, hn::Log, 0)
KEYROW_LOGARITHM(log2, hn::Log2, 0)
KEYROW_LOGARITHM(log1p, hn::Log1p, -1)
#undef KEYROW_LOGARITHM

}  // namespace keyrow::reg::inline KEYROW_TARGET::core
