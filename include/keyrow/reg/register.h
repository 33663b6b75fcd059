// The register tensor.
#pragma once

#include "keyrow/reg/mask.h"
#include "keyrow/reg/types.h"

namespace keyrow::reg::inline KEYROW_TARGET::core {

// N lanes of T with a mask. N is any power of two, below or above the hardware's width.
template <class T, std::size_t N>
struct basic_reg {
  static_assert(element<T>,
                "keyrow::reg does not support this element type. It supports int8_t, uint8_t, "
                "int16_t, uint16_t, int32_t, uint32_t, int64_t, uint64_t, half, bfloat16, float, "
                "fp8_e4m3fn_t, fp8_e5m2_t, fp8_e8m0_t and hifloat8_t, and bool for predicates.");
  static_assert(std::has_single_bit(N) || !element<T>, "the lane count must be a power of two");

  using data_type = T;
  using tag = detail::part_tag<detail::lane_t<T>, std::bit_ceil(N)>;
  using mask_type = lane_mask<sizeof(detail::lane_t<T>), std::bit_ceil(N)>;
  using predicate_type = predicate<sizeof(detail::lane_t<T>), std::bit_ceil(N)>;
  static constexpr std::size_t lanes = N;
  static constexpr std::size_t part_lanes = mask_type::part_lanes;
  static constexpr std::size_t parts = mask_type::parts;

  hn::Vec<tag> reg[parts];
  mask_type mask = mask_type::full();

  // `make(i)` gives part i as a Highway vector.
  template <class F>
  static KEYROW_INLINE basic_reg from_parts(F make, const mask_type& mask = mask_type::full()) {
    basic_reg out;
    if constexpr (parts == 1) {  // Fewer functions to instantiate, which is most of a build's time.
      out.reg[0] = make(0);
    } else {
      detail::each_part<parts>([&](std::size_t i) KEYROW_LAMBDA { out.reg[i] = make(i); });
    }
    out.mask = mask;
    return out;
  }

  [[nodiscard]] KEYROW_INLINE basic_reg with_mask(const predicate_type& m) const {
    return from_parts([&](std::size_t i) KEYROW_LAMBDA { return reg[i]; }, m.reg);
  }

  // The same lanes under a full mask.
  [[nodiscard]] KEYROW_INLINE basic_reg unmasked() const {
    return from_parts([&](std::size_t i) KEYROW_LAMBDA { return reg[i]; });
  }

  // This register with the mask `m`, and zeros outside it.
  [[nodiscard]] KEYROW_INLINE basic_reg under(const mask_type& m) const {
    return from_parts(
        [&](std::size_t i) KEYROW_LAMBDA {
          if (m.known_full()) [[likely]]
            return reg[i];
          return hn::IfThenElseZero(hn::RebindMask(tag{}, m.part[i]), reg[i]);
        },
        m);
  }
};

// Ascend's predicate register has a flag for each byte, and so can mask lanes of any size.
template <std::size_t N>
struct basic_reg<bool, N> : predicate<1, N> {
  using data_type = bool;
  using predicate_type = predicate<1, N>;

  basic_reg() = default;
  template <std::size_t Size>
  KEYROW_INLINE basic_reg(const predicate<Size, N / Size>& other) : predicate_type(other) {}
};

template <class T, std::size_t N>
struct basic_pair {
  basic_reg<T, N> first;
  basic_reg<T, N> second;
};

template <std::size_t N, class T>
KEYROW_INLINE basic_reg<T, N> broadcast(T value) {
  using R = basic_reg<T, N>;
  return R::from_parts([&](std::size_t) KEYROW_LAMBDA {
    return hn::Set(typename R::tag{}, detail::to_lane(value));
  });
}

// Lane 0, whatever the mask.
template <class T, std::size_t N>
KEYROW_INLINE T first_lane(const basic_reg<T, N>& a) {
  return std::bit_cast<T>(hn::GetLane(a.reg[0]));
}

// The same bits as another type of the same size, in every lane.
template <class U, class T, std::size_t N>
  requires(sizeof(U) == sizeof(T))
KEYROW_INLINE basic_reg<U, N> bit_cast(const basic_reg<T, N>& a) {
  using R = basic_reg<U, N>;
  return R::from_parts([&](std::size_t i)
                           KEYROW_LAMBDA { return hn::BitCast(typename R::tag{}, a.reg[i]); },
                       a.mask);
}

}  // namespace keyrow::reg::inline KEYROW_TARGET::core
