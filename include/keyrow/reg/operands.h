// What lanewise operations accept, and the mask rule that they share.
#pragma once

#include "keyrow/reg/register.h"

namespace keyrow::reg::inline KEYROW_TARGET::core {
namespace detail {

template <class X>
inline constexpr bool is_reg = false;
template <class T, std::size_t N>
inline constexpr bool is_reg<basic_reg<T, N>> = !std::same_as<T, bool>;

// With no register it gives the last operand, for the concepts below to refuse.
template <class X, class... Rest>
KEYROW_INLINE const auto& first_reg(const X& x, const Rest&... rest) {
  if constexpr (is_reg<X> || sizeof...(Rest) == 0) {
    return x;
  } else {
    return first_reg(rest...);
  }
}

template <class... Xs>
using reg_of = std::remove_cvref_t<decltype(first_reg(std::declval<Xs>()...))>;

template <class... Xs>
using element_of = typename reg_of<Xs...>::data_type;

// A float scalar beside an integer register would be truncated without a word.
template <class X, class R>
concept operand_of = one_of<X, R, typename R::data_type> || std::integral<X> ||
                     (std::floating_point<X> && !std::integral<typename R::data_type>);

// The operand as a register of type R.
template <class R, class X>
KEYROW_INLINE R as_reg(const X& x) {
  if constexpr (is_reg<X>) {
    return x;
  } else {
    return broadcast<R::lanes>(static_cast<typename R::data_type>(x));
  }
}

// Defined in minifloat.h. Both convert every lane, and give a full mask.
template <minifloat_element T, std::size_t N>
KEYROW_INLINE basic_reg<float, N> decode(const basic_reg<T, N>& a);
template <minifloat_element T, std::size_t N>
KEYROW_INLINE basic_reg<T, N> encode(const basic_reg<float, N>& a);

// Applies a Highway function to every lane. A 16-bit float is computed in float, then rounded.
template <class Op, class R, class... Rest>
KEYROW_INLINE R every_lane(Op op, const R& a, const Rest&... rest) {
  if constexpr (minifloat_element<typename R::data_type>) {
    return encode<typename R::data_type>(every_lane(op, decode(a), decode(rest)...));
  } else {
    return R::from_parts([&](std::size_t i) KEYROW_LAMBDA { return op(a.reg[i], rest.reg[i]...); });
  }
}

// The default rule: run under the first register's mask, zero the other lanes, pass the mask on.
template <class Op, class... Xs>
KEYROW_INLINE auto lanewise(Op op, const Xs&... xs) {
  return every_lane(op, as_reg<reg_of<Xs...>>(xs)...).under(first_reg(xs...).mask);
}

}  // namespace detail

// Registers of one type, at least one, mixed with scalars.
template <class... Xs>
concept operands =
    (detail::is_reg<Xs> || ...) && (detail::operand_of<Xs, detail::reg_of<Xs...>> && ...);

template <class... Xs>
concept integer_operands = operands<Xs...> && integer_element<detail::element_of<Xs...>>;

template <class... Xs>
concept float_operands =
    operands<Xs...> && detail::one_of<detail::element_of<Xs...>, float, half, bfloat16>;

// The 8-bit floats are for storage: they have no arithmetic.
template <class... Xs>
concept number_operands = integer_operands<Xs...> || float_operands<Xs...>;

}  // namespace keyrow::reg::inline KEYROW_TARGET::core
