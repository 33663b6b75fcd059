// Register tensors: masked SIMD for the instruction set that the compiler flags select.
#pragma once

#include "keyrow/reg/arithmetic.h"
#include "keyrow/reg/cast.h"
#include "keyrow/reg/compare.h"
#include "keyrow/reg/math.h"
#include "keyrow/reg/memory.h"
#include "keyrow/reg/reduce.h"

namespace keyrow::reg::inline KEYROW_TARGET {

using namespace core;

template <class T>
using reg_tensor = basic_reg<T, native_bytes / sizeof(T)>;

// Turns on the lowest min(left, lanes) lanes, and takes that many from `left`.
template <class T, std::unsigned_integral Count>
KEYROW_INLINE auto update_mask(Count& left) {
  using R = reg_tensor<T>;
  const auto mask = R::mask_type::lowest(left);
  left -= static_cast<Count>(mask.prefix);
  return typename R::predicate_type(mask);
}

}  // namespace keyrow::reg::inline KEYROW_TARGET
