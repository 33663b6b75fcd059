// What operations.h needs of the CPU: maths, and the forms that only registers have.
#pragma once

#include "keyrow/fuse/kernel/values.h"

namespace keyrow::fuse::kernel::inline KEYROW_TARGET {

template <class... Vs>
inline constexpr Index widest = std::max({lanes_of<Vs>...});

template <class P>
  requires(!Scalar<P>)
KEYROW_INLINE auto truth(const P& holds) {
  return select(holds, reg::broadcast<P::lanes>(int32_t{1}), reg::broadcast<P::lanes>(int32_t{}));
}

template <Scalar T, class V>
  requires(!Scalar<V>)
KEYROW_INLINE auto to(const V& x) {
  return reg::cast<T>(x);
}

// Registers find reg's functions of these names.
KEYROW_INLINE float abs(float x) { return __builtin_fabsf(x); }
KEYROW_INLINE float floor(float x) { return __builtin_floorf(x); }
KEYROW_INLINE float sqrt(float x) { return __builtin_sqrtf(x); }
KEYROW_INLINE float copysign(float x, float sign) { return __builtin_copysignf(x, sign); }
KEYROW_INLINE float fmod(float a, float b) { return keyrow_host.fmod(a, b); }

template <class V, class... Vs>
KEYROW_INLINE auto call(Host::Function function, const V& x, const Vs&... rest) {
  constexpr Index n = widest<V, Vs...>;
  using Whole = Packed<float, max_lanes>;
  const auto whole = [](const auto& value) KEYROW_LAMBDA {
    Whole lanes{};
    const auto given = pack(spread<(n == 1 ? max_lanes : n)>(value));
    __builtin_memcpy(&lanes, &given, sizeof given);
    return lanes;
  };
  const Whole result = reinterpret_cast<Whole (*)(Whole, decltype(whole(rest))...)>(function)(
      whole(x), whole(rest)...);
  if constexpr (n == 1) {
    return result[0];
  } else {
    return reg::load<n>(reinterpret_cast<const float*>(&result));
  }
}

KEYROW_INLINE auto exp(const auto& x) { return call(keyrow_host.exp, x); }
KEYROW_INLINE auto exp2(const auto& x) { return call(keyrow_host.exp2, x); }
KEYROW_INLINE auto log(const auto& x) { return call(keyrow_host.log, x); }
KEYROW_INLINE auto log2(const auto& x) { return call(keyrow_host.log2, x); }
KEYROW_INLINE auto log1p(const auto& x) { return call(keyrow_host.log1p, x); }
KEYROW_INLINE auto tanh(const auto& x) { return call(keyrow_host.tanh, x); }
KEYROW_INLINE auto erf(const auto& x) { return call(keyrow_host.erf, x); }
KEYROW_INLINE auto pow(const auto& x, const auto& y) { return call(keyrow_host.pow, x, y); }

}  // namespace keyrow::fuse::kernel::inline KEYROW_TARGET
