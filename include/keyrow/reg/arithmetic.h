// Lanewise arithmetic and bit operations.
#pragma once

#include "keyrow/reg/operands.h"

namespace keyrow::reg::inline KEYROW_TARGET::core {
namespace detail {

template <class V>
inline constexpr bool is_float = hwy::IsFloat<hn::TFromV<V>>();

// A register of Ascend's width rounds the same way on each machine, at some cost in speed.
template <class... Xs>
inline constexpr bool is_strict = sizeof(element_of<Xs...>) * reg_of<Xs...>::lanes >= ascend_bytes;

// Hardware differs on which operand a NaN, or a tie between zeros, selects.
template <bool Max, class V>
KEYROW_INLINE V extreme(V a, V b) {
  const V result = Max ? hn::Max(a, b) : hn::Min(a, b);
  if constexpr (is_float<V>) {
    const V ordered = hn::IfThenElse(hn::Eq(a, b), Max ? hn::And(a, b) : hn::Or(a, b), result);
    return hn::IfThenElse(hn::IsEitherNaN(a, b), hn::Add(a, b), ordered);
  } else {
    return result;
  }
}

template <bool Strict, class V>
KEYROW_INLINE V multiply(V a, V b) {
  V product = hn::Mul(a, b);
  // Keeps the compiler from fusing this with a later addition.
  if constexpr (Strict && is_float<V>) {
#if HWY_ARCH_X86
    asm("" : "+x"(product.raw));
#else
    asm("" : "+w"(product.raw));
#endif
  }
  return product;
}

template <bool Strict, class V>
KEYROW_INLINE V multiply_add(V a, V b, V c) {
  if constexpr (Strict && is_float<V> && !HWY_NATIVE_FMA) {
    for (std::size_t i = 0; i < hn::MaxLanes(hn::DFromV<V>{}); ++i) {
      c = hn::InsertLane(
          c, i,
          __builtin_fmaf(hn::ExtractLane(a, i), hn::ExtractLane(b, i), hn::ExtractLane(c, i)));
    }
    return c;
  } else {
    return hn::MulAdd(a, b, c);
  }
}

template <class V>
KEYROW_INLINE V negate(V a) {
  if constexpr (is_float<V>) {
    return hn::Neg(a);
  } else {
    return hn::Sub(hn::Zero(hn::DFromV<V>{}), a);
  }
}

template <class V>
KEYROW_INLINE V magnitude(V a) {
  if constexpr (hwy::IsSigned<hn::TFromV<V>>()) {
    return hn::Abs(a);
  } else {
    return a;
  }
}

// An integer divided by zero is zero, and the lowest integer divided by -1 wraps.
template <class V>
KEYROW_INLINE V divide(V a, V b) {
  if constexpr (is_float<V>) {
    return hn::Div(a, b);
  } else {
    const hn::DFromV<V> d;
    const V one = hn::Set(d, 1);
    // For these two divisors, the product is the answer.
    auto special = hn::Eq(b, hn::Zero(d));
    if constexpr (hwy::IsSigned<hn::TFromV<V>>()) special = hn::Or(special, hn::Eq(b, negate(one)));
    return hn::IfThenElse(special, hn::Mul(a, b), hn::Div(a, hn::IfThenElse(special, one, b)));
  }
}

template <class R>
inline constexpr unsigned shift_mask = (8 * sizeof(typename R::data_type)) - 1;

}  // namespace detail

// NOLINTBEGIN(bugprone-macro-parentheses): `accepted` names a concept.
#define KEYROW_BINARY(name, accepted, ...)                                                         \
  template <class A, class B>                                                                      \
    requires accepted<A, B>                                                                        \
  KEYROW_INLINE auto name(const A& a, const B& b) {                                                \
    return detail::lanewise([](auto x, auto y) KEYROW_LAMBDA { return __VA_ARGS__(x, y); }, a, b); \
  }
#define KEYROW_UNARY(name, accepted, function)                                    \
  template <accepted R>                                                           \
  KEYROW_INLINE R name(const R& a) {                                              \
    return detail::lanewise([](auto x) KEYROW_LAMBDA { return function(x); }, a); \
  }
// NOLINTEND(bugprone-macro-parentheses)

KEYROW_BINARY(operator+, number_operands, hn::Add)
KEYROW_BINARY(operator-, number_operands, hn::Sub)
KEYROW_BINARY(operator*, number_operands, detail::multiply<detail::is_strict<A, B>>)
KEYROW_BINARY(operator/, number_operands, detail::divide)
KEYROW_BINARY(min, number_operands, detail::extreme<false>)
KEYROW_BINARY(max, number_operands, detail::extreme<true>)
KEYROW_BINARY(copysign, float_operands, hn::CopySign)
KEYROW_BINARY(operator&, integer_operands, hn::And)
KEYROW_BINARY(operator|, integer_operands, hn::Or)
KEYROW_BINARY(operator^, integer_operands, hn::Xor)

KEYROW_UNARY(operator-, number_operands, detail::negate)
KEYROW_UNARY(abs, number_operands, detail::magnitude)
KEYROW_UNARY(sqrt, float_operands, hn::Sqrt)
KEYROW_UNARY(floor, float_operands, hn::Floor)
KEYROW_UNARY(operator~, integer_operands, hn::Not)

#undef KEYROW_BINARY
#undef KEYROW_UNARY

// a * b + c, rounded once. SSE4 has no such instruction, and rounds twice below Ascend's width.
template <class A, class B, class C>
  requires number_operands<A, B, C>
KEYROW_INLINE auto fma(const A& a, const B& b, const C& c) {
  return detail::lanewise(
      [](auto x, auto y, auto z)
          KEYROW_LAMBDA { return detail::multiply_add<detail::is_strict<A, B, C>>(x, y, z); },
      a, b, c);
}

// Counts are taken modulo the lane's bits. A signed lane keeps its sign when shifted right.
#define KEYROW_SHIFT(op, by_scalar, by_lane)                                                     \
  template <integer_operands R>                                                                  \
  KEYROW_INLINE R operator op(const R& a, std::integral auto count) {                            \
    const auto bits = static_cast<int>(static_cast<unsigned>(count) & detail::shift_mask<R>);    \
    return detail::lanewise([bits](auto x) KEYROW_LAMBDA { return hn::by_scalar(x, bits); }, a); \
  }                                                                                              \
  template <integer_operands R>                                                                  \
  KEYROW_INLINE R operator op(const R& a, const R& counts) {                                     \
    return detail::lanewise([](auto x, auto y) KEYROW_LAMBDA { return hn::by_lane(x, y); }, a,   \
                            counts.unmasked() & detail::shift_mask<R>);                          \
  }
KEYROW_SHIFT(<<, ShiftLeftSame, Shl)
KEYROW_SHIFT(>>, ShiftRightSame, Shr)
#undef KEYROW_SHIFT

}  // namespace keyrow::reg::inline KEYROW_TARGET::core
