// Register tensors: Ascend C's masked SIMD model, for the instruction set that the compiler flags
// select. There is no library to link. docs/registers.md is the reference.
#pragma once

// For an array of constant size, GCC warns about whole-register paths that its tail never takes.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Warray-bounds"

#include "keyrow/reg/arithmetic.h"
#include "keyrow/reg/cast.h"
#include "keyrow/reg/compare.h"
#include "keyrow/reg/math.h"
#include "keyrow/reg/memory.h"
#include "keyrow/reg/patterns.h"
#include "keyrow/reg/reduce.h"
#include "keyrow/reg/shuffle.h"
#include "keyrow/reg/tensor.h"

// The machine's own width.
namespace keyrow::reg::inline KEYROW_TARGET {
inline constexpr std::size_t vector_bytes = core::native_bytes;
#include "keyrow/reg/width.h"
}  // namespace keyrow::reg::inline KEYROW_TARGET

// Ascend's width, with the same results on each machine.
namespace keyrow::reg::inline KEYROW_TARGET::ascend {
inline constexpr std::size_t vector_bytes = core::ascend_bytes;
#include "keyrow/reg/width.h"
}  // namespace keyrow::reg::inline KEYROW_TARGET::ascend

#pragma GCC diagnostic pop
