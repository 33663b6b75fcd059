// Comparisons and select.
#pragma once

#include "keyrow/reg/register.h"

namespace keyrow::reg::inline KEYROW_TARGET::core {
namespace detail {

template <class Op, class A, class B>
KEYROW_INLINE auto compare(Op op, const A& a, const B& b) {
  using R = reg_of<A, B>;
  return make_predicate(first_reg(a, b).mask, [&](std::size_t i) KEYROW_LAMBDA {
    return op(part_of<R>(a, i), part_of<R>(b, i));
  });
}

}  // namespace detail

#define KEYROW_COMPARISON(op, expression)                                                  \
  template <class A, class B>                                                              \
    requires operands<A, B>                                                                \
  KEYROW_INLINE auto operator op(const A& a, const B& b) {                                 \
    return detail::compare([](auto x, auto y) KEYROW_LAMBDA { return expression; }, a, b); \
  }
KEYROW_COMPARISON(==, hn::Eq(x, y))
// Highway's Ne is false for NaN on some targets.
KEYROW_COMPARISON(!=, hn::Not(hn::Eq(x, y)))
KEYROW_COMPARISON(<, hn::Lt(x, y))
KEYROW_COMPARISON(<=, hn::Le(x, y))
KEYROW_COMPARISON(>, hn::Gt(x, y))
KEYROW_COMPARISON(>=, hn::Ge(x, y))
#undef KEYROW_COMPARISON

// a where the condition holds, else b, in every lane. The result has a's mask.
template <class A, class B>
  requires operands<A, B>
KEYROW_INLINE auto select(const typename detail::reg_of<A, B>::predicate_type& condition,
                          const A& a, const B& b) {
  using R = detail::reg_of<A, B>;
  R out = R::from_parts([&](std::size_t i) KEYROW_LAMBDA {
    return hn::IfThenElse(hn::RebindMask(typename R::tag{}, condition.reg.part[i]),
                          detail::part_of<R>(a, i), detail::part_of<R>(b, i));
  });
  out.mask = detail::first_reg(a, b).mask;
  return out;
}

}  // namespace keyrow::reg::inline KEYROW_TARGET::core
