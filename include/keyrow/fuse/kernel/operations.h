// The elementwise operations that C++ has no operator for, with PyTorch's edge cases. Each takes
// scalars and registers alike, unless its parameters say otherwise.
#pragma once

#include "keyrow/fuse/kernel/values.h"

namespace keyrow::fuse::kernel::inline KEYROW_TARGET {

template <class... Vs>
inline constexpr Index widest = std::max({lanes_of<Vs>...});

template <Scalar T>
KEYROW_INLINE T select(bool condition, T a, T b) {
  return condition ? a : b;
}

template <class C, class A, class B>
KEYROW_INLINE auto where(const C& condition, const A& a, const B& b) {
  constexpr Index n = widest<C, A, B>;
  return select(spread<n>(condition) != 0, spread<n>(a), spread<n>(b));
}

// The outcome of a comparison, as a value.
template <class P>
KEYROW_INLINE auto truth(const P& holds) {
  if constexpr (Scalar<P>) {
    return int32_t{holds};
  } else {
    return select(holds, reg::broadcast<P::lanes>(int32_t{1}), reg::broadcast<P::lanes>(int32_t{}));
  }
}

// NOLINTBEGIN(misc-redundant-expression): only NaN differs from itself, and NaN wins.
template <class A, class B>
KEYROW_INLINE auto maximum(const A& a, const B& b) {
  const auto x = spread<widest<A, B>>(a), y = spread<widest<A, B>>(b);
  return select((x < y) | (y != y), y, x);
}

template <class A, class B>
KEYROW_INLINE auto minimum(const A& a, const B& b) {
  const auto x = spread<widest<A, B>>(a), y = spread<widest<A, B>>(b);
  return select((y < x) | (y != y), y, x);
}
// NOLINTEND(misc-redundant-expression)

template <class V>
KEYROW_INLINE V relu(const V& x) {
  const V zero = spread<lanes_of<V>>(0.0F);
  return select(x < zero, zero, x);
}

// Registers find reg's functions of these names.
KEYROW_INLINE float abs(float x) { return __builtin_fabsf(x); }
KEYROW_INLINE auto abs(std::integral auto x) { return x < 0 ? -x : x; }
KEYROW_INLINE float floor(float x) { return __builtin_floorf(x); }
KEYROW_INLINE float sqrt(float x) { return __builtin_sqrtf(x); }
KEYROW_INLINE float copysign(float x, float sign) { return __builtin_copysignf(x, sign); }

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
KEYROW_INLINE auto sigmoid(const auto& x) { return 1.0F / (1.0F + exp(-x)); }

// A cast. A float out of range, or NaN, gives the lowest integer, and so is never a valid index.
template <class T, class V>
KEYROW_INLINE auto to(const V& x) {
  if constexpr (reg::minifloat_element<T>) {
    return widen(narrow<T>(x));
  } else if constexpr (!Scalar<V>) {
    return reg::cast<T>(x);
  } else if constexpr (std::integral<T> && std::same_as<V, float>) {
    constexpr T lowest = std::numeric_limits<T>::min();
    return abs(x) < -static_cast<float>(lowest) ? static_cast<T>(x) : lowest;
  } else {
    return static_cast<T>(x);
  }
}

template <std::integral T>
KEYROW_INLINE T trunc_divide(T a, T b) {
  return b == -1 ? -a : a / b;  // The lowest integer divided by -1 would trap.
}

template <Scalar T>
KEYROW_INLINE T fmod(T a, T b) {
  if constexpr (std::integral<T>) {
    return b == -1 ? 0 : a % b;
  } else {
    return keyrow_host.fmod(a, b);
  }
}

// Has the divisor's sign.
template <Scalar T>
KEYROW_INLINE T remainder(T a, T b) {
  const T rest = fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

template <std::integral T>
KEYROW_INLINE T floor_divide(T a, T b) {
  return trunc_divide(a, b) - (fmod(a, b) != remainder(a, b));
}

template <std::integral T>
KEYROW_INLINE T shift_left(T a, T count) {
  return count < 0 || count >= T{8 * sizeof a} ? 0 : a << count;
}

template <std::integral T>
KEYROW_INLINE T shift_right(T a, T count) {
  constexpr T most = (8 * sizeof a) - 1;
  return a >> (count < 0 || count > most ? most : count);
}

[[noreturn]] KEYROW_INLINE void fail(Index check, Index value, Index limit) {
  keyrow_host.fail(check, value, limit);
  __builtin_unreachable();
}

KEYROW_INLINE bool within(Index i, Index begin, Index end) {
  return static_cast<std::uint64_t>(i - begin) < static_cast<std::uint64_t>(end - begin);
}

// `value`, which must be in [0, limit).
KEYROW_INLINE Index checked(Index value, Index limit, Index check) {
  if (!within(value, 0, limit)) [[unlikely]]
    fail(check, value, limit);
  return value;
}

// The same, but a negative value counts from the limit.
KEYROW_INLINE Index wrapped(Index value, Index limit, Index check) {
  const Index position = value + ((value >> 63) & limit);
  if (!within(position, 0, limit)) [[unlikely]]
    fail(check, value, limit);
  return position;
}

template <std::integral T>
KEYROW_INLINE T nonzero(T divisor, Index check) {
  if (divisor == 0) [[unlikely]]
    fail(check, 0, 0);
  return divisor;
}

}  // namespace keyrow::fuse::kernel::inline KEYROW_TARGET
