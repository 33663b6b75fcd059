// The register tensor, and the rule that lanewise operations share.
#pragma once

#include <bit>
#include <concepts>
#include <type_traits>

#include "keyrow/reg/mask.h"

namespace keyrow::reg::inline KEYROW_TARGET::core {

// N lanes of T with a mask. N is any power of two, below or above the hardware's width.
template <class T, std::size_t N>
struct basic_reg {
  static_assert(std::has_single_bit(N), "the lane count must be a power of two");

  using data_type = T;
  using tag = detail::part_tag<T, N>;
  using mask_type = lane_mask<sizeof(T), N>;
  using predicate_type = predicate<sizeof(T), N>;
  static constexpr std::size_t lanes = N;
  static constexpr std::size_t part_lanes = mask_type::part_lanes;
  static constexpr std::size_t parts = mask_type::parts;

  hn::Vec<tag> reg[parts];
  mask_type mask = mask_type::lowest(N);

  // `make(i)` gives part i as a Highway vector.
  template <class F>
  static KEYROW_INLINE basic_reg from_parts(F make) {
    basic_reg out;
    detail::each_part<parts>([&](std::size_t i) KEYROW_LAMBDA { out.reg[i] = make(i); });
    return out;
  }

  [[nodiscard]] KEYROW_INLINE basic_reg with_mask(const predicate_type& m) const {
    basic_reg out = *this;
    out.mask = m.reg;
    return out;
  }

  // This register with the mask `m`, and zeros outside it.
  [[nodiscard]] KEYROW_INLINE basic_reg under(const mask_type& m) const {
    basic_reg out = *this;
    if (!m.known_full()) {
      detail::each_part<parts>([&](std::size_t i) KEYROW_LAMBDA {
        out.reg[i] = hn::IfThenElseZero(hn::RebindMask(tag{}, m.part[i]), reg[i]);
      });
    }
    out.mask = m;
    return out;
  }
};

template <std::size_t N, class T>
KEYROW_INLINE basic_reg<T, N> broadcast(T value) {
  using R = basic_reg<T, N>;
  return R::from_parts([&](std::size_t)
                           KEYROW_LAMBDA { return hn::Set(typename R::tag{}, value); });
}

// start, start + 1, and so on.
template <std::size_t N, class T>
KEYROW_INLINE basic_reg<T, N> sequence(T start) {
  using R = basic_reg<T, N>;
  const typename R::tag d;
  return R::from_parts([&](std::size_t i) KEYROW_LAMBDA {
    return hn::Add(hn::Iota(d, i * R::part_lanes), hn::Set(d, start));
  });
}

namespace detail {

template <class X>
inline constexpr bool is_reg = false;
template <class T, std::size_t N>
inline constexpr bool is_reg<basic_reg<T, N>> = true;

template <class X, class... Rest>
KEYROW_INLINE const auto& first_reg(const X& x, const Rest&... rest) {
  if constexpr (is_reg<X>) {
    return x;
  } else {
    return first_reg(rest...);
  }
}

template <class... Xs>
using reg_of = std::remove_cvref_t<decltype(first_reg(std::declval<Xs>()...))>;

// A float scalar beside an integer register would be truncated without a word.
template <class X, class R>
concept operand_of = std::same_as<X, R> || std::integral<X> ||
                     (std::floating_point<X> && !std::integral<typename R::data_type>);

template <class R, class X>
KEYROW_INLINE auto part_of(const X& x, std::size_t i) {
  if constexpr (is_reg<X>) {
    return x.reg[i];
  } else {
    return hn::Set(typename R::tag{}, static_cast<typename R::data_type>(x));
  }
}

// Applies a Highway function under the mask of the first register operand.
template <class Op, class... Xs>
KEYROW_INLINE auto lanewise(Op op, const Xs&... xs) {
  using R = reg_of<Xs...>;
  return R::from_parts([&](std::size_t i) KEYROW_LAMBDA { return op(part_of<R>(xs, i)...); })
      .under(first_reg(xs...).mask);
}

}  // namespace detail

// Registers of one type, at least one, mixed with scalars.
template <class... Xs>
concept operands =
    (detail::is_reg<Xs> || ...) && (detail::operand_of<Xs, detail::reg_of<Xs...>> && ...);

template <class... Xs>
concept integer_operands =
    operands<Xs...> && std::integral<typename detail::reg_of<Xs...>::data_type>;

template <class... Xs>
concept float_operands = operands<Xs...> && !integer_operands<Xs...>;

}  // namespace keyrow::reg::inline KEYROW_TARGET::core
