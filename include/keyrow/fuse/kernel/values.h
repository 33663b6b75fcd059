// A value in a kernel is a scalar or a full register, of float or int32. An int64 is always a
// scalar, and a truth value is an int32 that is 0 or 1.
#pragma once

#include "keyrow/fuse/kernel/abi.h"
#include "keyrow/reg/cast.h"

// The loader fills this in.
extern "C" keyrow::fuse::kernel::Host keyrow_host;

namespace keyrow::fuse::kernel::inline KEYROW_TARGET {

namespace reg = keyrow::reg::core;
using reg::bfloat16, reg::half;
using std::int16_t, std::int32_t, std::int64_t, std::int8_t, std::uint32_t, std::uint64_t,
    std::uint8_t;

inline constexpr Index max_lanes = reg::native_bytes / sizeof(float);

template <class V>
concept Scalar = std::is_arithmetic_v<V>;
template <class V>
concept Integer = std::integral<V>;

template <class V>
inline constexpr Index lanes_of = 1;
template <class T, std::size_t N>
inline constexpr Index lanes_of<reg::basic_reg<T, N>> = N;

// The lanes of a register with no mask, as the compiler passes them to a function.
template <class T, Index N>
using Packed [[gnu::vector_size(N * sizeof(T))]] = T;

// A scalar in each of N lanes. A register stays as it is.
template <Index N, class V>
KEYROW_INLINE auto spread(const V& x) {
  if constexpr (N > 1 && Scalar<V>) {
    return reg::broadcast<N>(x);
  } else {
    return x;
  }
}

template <class V>
KEYROW_INLINE auto pack(const V& x) {
  Packed<typename V::data_type, V::lanes> lanes;
  __builtin_memcpy(&lanes, x.reg, sizeof lanes);
  return lanes;
}

// From the type in memory to the type that is computed with.
template <class T, std::size_t N>
KEYROW_INLINE auto widen(const reg::basic_reg<T, N>& stored) {
  if constexpr (reg::minifloat_element<T>) {
    return reg::detail::decode(stored);
  } else if constexpr (sizeof(T) < 4) {
    return reg::detail::resize<int32_t>(stored);
  } else {
    return stored;
  }
}

template <class T>
KEYROW_INLINE auto widen(const T& stored) {
  if constexpr (reg::minifloat_element<T>) {
    return first_lane(widen(reg::broadcast<max_lanes>(stored)));
  } else {
    return std::conditional_t<std::same_as<T, uint32_t>, Index, decltype(+stored)>{stored};
  }
}

template <class T, class V>
KEYROW_INLINE auto narrow(const V& x) {
  if constexpr (Scalar<V> && Scalar<T>) {
    return static_cast<T>(x);
  } else if constexpr (Scalar<V>) {
    return first_lane(narrow<T>(spread<max_lanes>(x)));
  } else if constexpr (reg::minifloat_element<T>) {
    return reg::detail::encode<T>(x);
  } else if constexpr (sizeof(T) < 4) {
    return reg::detail::resize<T>(x);
  } else {
    return x;
  }
}

}  // namespace keyrow::fuse::kernel::inline KEYROW_TARGET
