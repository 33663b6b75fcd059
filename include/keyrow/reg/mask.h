// Masks, and the predicates that comparisons return.
#pragma once

#include <cstdint>

#include "keyrow/reg/target.h"

namespace keyrow::reg::inline KEYROW_TARGET::core {

// One flag for each of N lanes of `Size` bytes.
template <std::size_t Size, std::size_t N>
struct lane_mask {
  using tag = detail::part_tag<hwy::UnsignedFromSize<Size>, N>;
  static constexpr std::size_t part_lanes = hn::MaxLanes(tag{});
  static constexpr std::size_t parts = N / part_lanes;
  static constexpr std::size_t irregular = ~std::size_t{0};

  hn::Mask<tag> part[parts];
  // The number of active lanes if they are known to be the lowest ones. The optimizer tracks this
  // scalar where it cannot track vectors, which is what makes a full mask free. It is
  // mutable because GCC keeps a struct in memory if it is declared const and has no such member.
  mutable std::size_t prefix;

  [[nodiscard]] KEYROW_INLINE bool known_full() const { return prefix == N; }

  // `make(i)` gives part i, as a Highway mask of any lane type of this size.
  template <class F>
  static KEYROW_INLINE lane_mask from_parts(F make) {
    lane_mask out;
    if constexpr (parts == 1) {
      out.part[0] = hn::RebindMask(tag{}, make(0));
    } else {
      detail::each_part<parts>([&](std::size_t i)
                                   KEYROW_LAMBDA { out.part[i] = hn::RebindMask(tag{}, make(i)); });
    }
    out.prefix = irregular;
    return out;
  }

  static KEYROW_INLINE lane_mask full() {
    auto out = from_parts([](std::size_t) KEYROW_LAMBDA { return hn::Not(hn::MaskFalse(tag{})); });
    out.prefix = N;
    return out;
  }

  static KEYROW_INLINE lane_mask lowest(std::size_t count) {
    // With this branch the compiler can give full masks a path of their own.
    if (count >= N) [[likely]]
      return full();
    auto out =
        from_parts([&](std::size_t i) KEYROW_LAMBDA { return hn::FirstN(tag{}, share(count, i)); });
    out.prefix = count;
    return out;
  }

  // How many of the lowest `count` lanes fall in part i.
  static KEYROW_INLINE std::size_t share(std::size_t count, std::size_t i) {
    return std::min(count - std::min(count, i * part_lanes), part_lanes);
  }

  friend KEYROW_INLINE lane_mask operator&(const lane_mask& a, const lane_mask& b) {
    if (b.known_full()) [[likely]]
      return a;
    auto out =
        from_parts([&](std::size_t i) KEYROW_LAMBDA { return hn::And(a.part[i], b.part[i]); });
    if (a.prefix != irregular && b.prefix != irregular) out.prefix = std::min(a.prefix, b.prefix);
    return out;
  }

  // The mask of the same register for another lane size. A lane follows its lowest byte.
  template <std::size_t From>
  static KEYROW_INLINE lane_mask over(const lane_mask<From, N * Size / From>& other) {
    if (other.prefix != irregular) return lowest(((other.prefix * From) + Size - 1) / Size);
    return from_parts([&](std::size_t i) KEYROW_LAMBDA {
      const typename lane_mask<From, N * Size / From>::tag from;
      const auto flags = hn::BitCast(tag{}, hn::VecFromMask(from, other.part[i]));
      return hn::TestBit(flags, hn::Set(tag{}, 1));
    });
  }
};

// A register of truth values. Like any register it has lanes and a mask.
template <std::size_t Size, std::size_t N>
struct predicate {
  using mask_type = lane_mask<Size, N>;
  static constexpr std::size_t lanes = N;

  mask_type reg = mask_type::lowest(0);
  mask_type mask = mask_type::full();

  predicate() = default;
  KEYROW_INLINE explicit predicate(const mask_type& values,
                                   const mask_type& active = mask_type::full())
      : reg(values), mask(active) {}

  template <std::size_t From, std::size_t FromLanes>
    requires(From != Size && From * FromLanes == Size * N)
  KEYROW_INLINE predicate(const predicate<From, FromLanes>& other)
      : reg(mask_type::template over<From>(other.reg)),
        mask(mask_type::template over<From>(other.mask)) {}

  static KEYROW_INLINE predicate lowest(std::size_t count) {
    return predicate(mask_type::lowest(count));
  }
  static KEYROW_INLINE predicate all() { return lowest(N); }

  [[nodiscard]] KEYROW_INLINE predicate with_mask(const predicate& m) const {
    return predicate(reg, m.reg);
  }
};

// Bit i is lane i.
template <std::size_t Size, std::size_t N>
  requires(N <= 64)
KEYROW_INLINE std::uint64_t to_bits(const predicate<Size, N>& p) {
  using M = lane_mask<Size, N>;
  std::uint64_t bits = 0;
  detail::each_part<M::parts>([&](std::size_t i) KEYROW_LAMBDA {
    bits |= hn::BitsFromMask(typename M::tag{}, p.reg.part[i]) << (i * M::part_lanes);
  });
  return bits;
}

template <std::size_t Size, std::size_t N>
KEYROW_INLINE bool any(const predicate<Size, N>& p) {
  using M = lane_mask<Size, N>;
  auto merged = p.reg.part[0];
  detail::each_part<M::parts - 1>(
      [&](std::size_t i) KEYROW_LAMBDA { merged = hn::Or(merged, p.reg.part[i + 1]); });
  return !hn::AllFalse(typename M::tag{}, merged);
}

// The number of true lanes.
template <std::size_t Size, std::size_t N>
KEYROW_INLINE std::size_t count_true(const predicate<Size, N>& p) {
  using M = lane_mask<Size, N>;
  if (p.reg.prefix != M::irregular) return p.reg.prefix;
  std::size_t count = 0;
  detail::each_part<M::parts>([&](std::size_t i) KEYROW_LAMBDA {
    count += hn::CountTrue(typename M::tag{}, p.reg.part[i]);
  });
  return count;
}

namespace detail {

template <std::size_t Size, std::size_t N, class F>
KEYROW_INLINE predicate<Size, N> make_predicate(const lane_mask<Size, N>& mask, F make) {
  return predicate<Size, N>(lane_mask<Size, N>::from_parts(make) & mask, mask);
}

}  // namespace detail

#define KEYROW_PREDICATE_OPERATOR(op, function)                                         \
  template <std::size_t Size, std::size_t N>                                            \
  KEYROW_INLINE predicate<Size, N> operator op(                                         \
      const predicate<Size, N>& a, const std::type_identity_t<predicate<Size, N>>& b) { \
    return detail::make_predicate(a.mask, [&](std::size_t i) KEYROW_LAMBDA {            \
      return hn::function(a.reg.part[i], b.reg.part[i]);                                \
    });                                                                                 \
  }
KEYROW_PREDICATE_OPERATOR(&, And)
KEYROW_PREDICATE_OPERATOR(|, Or)
KEYROW_PREDICATE_OPERATOR(^, Xor)
KEYROW_PREDICATE_OPERATOR(&&, And)
KEYROW_PREDICATE_OPERATOR(||, Or)
#undef KEYROW_PREDICATE_OPERATOR

template <std::size_t Size, std::size_t N>
KEYROW_INLINE predicate<Size, N> operator!(const predicate<Size, N>& a) {
  return detail::make_predicate(
      a.mask, [&](std::size_t i) KEYROW_LAMBDA { return hn::Not(a.reg.part[i]); });
}

}  // namespace keyrow::reg::inline KEYROW_TARGET::core
