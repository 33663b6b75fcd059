// Comparisons and select.
#pragma once

#include "keyrow/reg/operands.h"
#include "keyrow/reg/resize.h"

namespace keyrow::reg::inline KEYROW_TARGET::core {
namespace detail {

template <class Op, class T, std::size_t N>
KEYROW_INLINE auto compare_every_lane(Op op, const basic_reg<T, N>& a, const basic_reg<T, N>& b) {
  if constexpr (minifloat_element<T>) {
    return resize_mask<sizeof(T)>(compare_every_lane(op, decode(a), decode(b)));
  } else {
    return lane_mask<sizeof(T), N>::from_parts(
        [&](std::size_t i) KEYROW_LAMBDA { return op(a.reg[i], b.reg[i]); });
  }
}

template <class Op, class A, class B>
KEYROW_INLINE auto compare(Op op, const A& a, const B& b) {
  using R = reg_of<A, B>;
  const auto& mask = first_reg(a, b).mask;
  return
      typename R::predicate_type(compare_every_lane(op, as_reg<R>(a), as_reg<R>(b)) & mask, mask);
}

}  // namespace detail

#define KEYROW_COMPARISON(op, expression)                                                  \
  template <class A, class B>                                                              \
    requires number_operands<A, B>                                                         \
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
  const R yes = detail::as_reg<R>(a);
  const R no = detail::as_reg<R>(b);
  return R::from_parts(
      [&](std::size_t i) KEYROW_LAMBDA {
        return hn::IfThenElse(hn::RebindMask(typename R::tag{}, condition.reg.part[i]), yes.reg[i],
                              no.reg[i]);
      },
      detail::first_reg(a, b).mask);
}

template <std::size_t Size, std::size_t N>
KEYROW_INLINE predicate<Size, N> select(const std::type_identity_t<predicate<Size, N>>& condition,
                                        const predicate<Size, N>& a,
                                        const std::type_identity_t<predicate<Size, N>>& b) {
  const auto values = lane_mask<Size, N>::from_parts([&](std::size_t i) KEYROW_LAMBDA {
    const auto chosen = condition.reg.part[i];
    return hn::Or(hn::And(chosen, a.reg.part[i]), hn::AndNot(chosen, b.reg.part[i]));
  });
  return predicate<Size, N>(values, a.mask);
}

}  // namespace keyrow::reg::inline KEYROW_TARGET::core
