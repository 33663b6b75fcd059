// Lanewise arithmetic and bit operations.
#pragma once

#include "keyrow/reg/register.h"

namespace keyrow::reg::inline KEYROW_TARGET::core {
namespace detail {

// Hardware differs on which operand a NaN selects, so this settles it: NaN wins.
template <class V>
KEYROW_INLINE V nan_or(V a, V b, V result) {
  if constexpr (hwy::IsFloat<hn::TFromV<V>>()) {
    return hn::IfThenElse(hn::IsEitherNaN(a, b), hn::Add(a, b), result);
  } else {
    return result;
  }
}

}  // namespace detail

// NOLINTNEXTLINE(bugprone-macro-parentheses): `accepted` names a concept.
#define KEYROW_BINARY(name, accepted, expression)                                           \
  template <class A, class B>                                                               \
    requires accepted<A, B>                                                                 \
  KEYROW_INLINE auto name(const A& a, const B& b) {                                         \
    return detail::lanewise([](auto x, auto y) KEYROW_LAMBDA { return expression; }, a, b); \
  }
KEYROW_BINARY(operator+, operands, hn::Add(x, y))
KEYROW_BINARY(operator-, operands, hn::Sub(x, y))
KEYROW_BINARY(operator*, operands, hn::Mul(x, y))
KEYROW_BINARY(operator/, float_operands, hn::Div(x, y))
KEYROW_BINARY(min, operands, detail::nan_or(x, y, hn::Min(x, y)))
KEYROW_BINARY(max, operands, detail::nan_or(x, y, hn::Max(x, y)))
KEYROW_BINARY(operator&, integer_operands, hn::And(x, y))
KEYROW_BINARY(operator|, integer_operands, hn::Or(x, y))
KEYROW_BINARY(operator^, integer_operands, hn::Xor(x, y))
#undef KEYROW_BINARY

template <float_operands R>
KEYROW_INLINE R operator-(const R& a) {
  return detail::lanewise([](auto x) KEYROW_LAMBDA { return hn::Neg(x); }, a);
}

template <float_operands R>
KEYROW_INLINE R sqrt(const R& a) {
  return detail::lanewise([](auto x) KEYROW_LAMBDA { return hn::Sqrt(x); }, a);
}

// a * b + c, rounded once on each target but SSE4, which has no such instruction.
template <class A, class B, class C>
  requires operands<A, B, C>
KEYROW_INLINE auto fma(const A& a, const B& b, const C& c) {
  return detail::lanewise([](auto x, auto y, auto z) KEYROW_LAMBDA { return hn::MulAdd(x, y, z); },
                          a, b, c);
}

template <integer_operands R>
KEYROW_INLINE R operator>>(const R& a, int bits) {
  return detail::lanewise([bits](auto x) KEYROW_LAMBDA { return hn::ShiftRightSame(x, bits); }, a);
}

}  // namespace keyrow::reg::inline KEYROW_TARGET::core
