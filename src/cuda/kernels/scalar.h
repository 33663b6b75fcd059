// The value type on which a GPU thread runs table/formulas. It follows keyrow::reg's rules.
#pragma once

#include <cstdint>
#include <type_traits>

#include "cuda/kernels/grid.h"

namespace keyrow::cuda {

template <class T>
struct Scalar {
  T value;

  Scalar() = default;
  KEYROW_DEVICE Scalar(T x) : value(x) {}

#define KEYROW_OPERATOR(Result, op) \
  friend KEYROW_DEVICE Result operator op(Scalar a, Scalar b) { return a.value op b.value; }
  KEYROW_OPERATOR(Scalar, +)
  KEYROW_OPERATOR(Scalar, -)
  KEYROW_OPERATOR(Scalar, *)
  KEYROW_OPERATOR(Scalar, /)
  KEYROW_OPERATOR(Scalar, &)
  KEYROW_OPERATOR(Scalar, |)
  KEYROW_OPERATOR(Scalar, ^)
  KEYROW_OPERATOR(Scalar, <<)
  KEYROW_OPERATOR(Scalar, >>)
#undef KEYROW_OPERATOR

  friend KEYROW_DEVICE bool operator==(Scalar a, Scalar b) { return a.value == b.value; }
  friend KEYROW_DEVICE Scalar select(Scalar<bool> holds, Scalar a, Scalar b) {
    return holds.value ? a.value : b.value;
  }

  friend KEYROW_DEVICE Scalar fma(Scalar a, Scalar b, Scalar c) {
    return fmaf(a.value, b.value, c.value);
  }
  friend KEYROW_DEVICE Scalar sqrt(Scalar a) { return sqrtf(a.value); }
  friend KEYROW_DEVICE Scalar min(Scalar a, Scalar b) { return extreme<false>(a.value, b.value); }
  friend KEYROW_DEVICE Scalar max(Scalar a, Scalar b) { return extreme<true>(a.value, b.value); }

 private:
  // NaN wins, and -0 is below 0.
  template <bool Max>
  static KEYROW_DEVICE T extreme(T a, T b) {
    if (a < b || b < a) return (a < b) == Max ? b : a;
    if constexpr (std::is_same_v<T, float>) {
      if (a != b) return a + b;
      const unsigned x = __float_as_uint(a);
      const unsigned y = __float_as_uint(b);
      return __uint_as_float(Max ? x & y : x | y);
    } else {
      return a;
    }
  }
};

using Float = Scalar<float>;
using Bits = Scalar<std::uint32_t>;

template <class To, class From>
KEYROW_DEVICE Scalar<To> cast(Scalar<From> x) {
  return static_cast<To>(x.value);
}

template <class To, class From>
KEYROW_DEVICE Scalar<To> bit_cast(Scalar<From> x) {
  if constexpr (std::is_same_v<From, float>) {
    return static_cast<To>(__float_as_uint(x.value));
  } else if constexpr (std::is_same_v<To, float>) {
    return __uint_as_float(static_cast<unsigned>(x.value));
  } else {
    return cast<To>(x);
  }
}

}  // namespace keyrow::cuda
