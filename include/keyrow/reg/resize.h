// Moves integer lanes, and masks, to another lane size with the same lane count.
#pragma once

#include "keyrow/reg/register.h"

namespace keyrow::reg::inline KEYROW_TARGET::core::detail {

// Each lane as static_cast<U> would give it, under a full mask.
template <integer_element U, integer_element T, std::size_t N>
KEYROW_INLINE basic_reg<U, N> resize(const basic_reg<T, N>& a) {
  using From = basic_reg<T, N>;
  if constexpr (sizeof(U) == sizeof(T)) {
    return bit_cast<U>(a).unmasked();
  } else if constexpr (sizeof(U) > sizeof(T)) {
    using To = basic_reg<hwy::MakeWide<T>, N>;
    const typename To::tag d;
    return resize<U>(To::from_parts([&](std::size_t i) KEYROW_LAMBDA {
      if constexpr (To::parts == From::parts) {
        return hn::PromoteTo(d, a.reg[i]);
      } else {
        return i % 2 == 0 ? hn::PromoteLowerTo(d, a.reg[i / 2])
                          : hn::PromoteUpperTo(d, a.reg[i / 2]);
      }
    }));
  } else {
    const auto bits = bit_cast<hwy::MakeUnsigned<T>>(a);
    using To = basic_reg<hwy::UnsignedFromSize<sizeof(T) / 2>, N>;
    const typename To::tag d;
    return resize<U>(To::from_parts([&](std::size_t i) KEYROW_LAMBDA {
      if constexpr (To::parts == From::parts) {
        return hn::TruncateTo(d, bits.reg[i]);
      } else {
        return hn::OrderedTruncate2To(d, bits.reg[2 * i], bits.reg[(2 * i) + 1]);
      }
    }));
  }
}

template <std::size_t ToSize, std::size_t Size, std::size_t N>
KEYROW_INLINE lane_mask<ToSize, N> resize_mask(const lane_mask<Size, N>& mask) {
  using To = lane_mask<ToSize, N>;
  if constexpr (ToSize == Size) {
    return mask;
  } else {
    if (mask.prefix != mask.irregular) [[likely]]
      return To::lowest(mask.prefix);
    using Flags = basic_reg<hwy::SignedFromSize<Size>, N>;
    const typename Flags::tag d;
    const auto flags =
        resize<hwy::SignedFromSize<ToSize>>(Flags::from_parts([&](std::size_t i) KEYROW_LAMBDA {
          return hn::VecFromMask(d, hn::RebindMask(d, mask.part[i]));
        }));
    return To::from_parts([&](std::size_t i)
                              KEYROW_LAMBDA { return hn::MaskFromVec(flags.reg[i]); });
  }
}

}  // namespace keyrow::reg::inline KEYROW_TARGET::core::detail
