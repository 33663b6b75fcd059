// The operations that C++ has no operator for, with PyTorch's edge cases, for the CPU and the GPU.
// Each takes scalars and registers alike, unless its parameters say otherwise.
#pragma once

#ifdef KEYROW_SIMT
#include "keyrow/fuse/simt/values.h"
#else
#include "keyrow/fuse/kernel/maths.h"
#endif

namespace keyrow::fuse::kernel::inline KEYROW_TARGET {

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
KEYROW_INLINE int32_t truth(bool holds) { return holds ? 1 : 0; }

template <class T>
inline constexpr T highest = static_cast<T>(~0ULL >> (65 - (8 * sizeof(T))));
template <>
inline constexpr float highest<float> = __builtin_bit_cast(float, 0x7F800000U);
template <class T>
inline constexpr T lowest = -highest<T> - 1;

KEYROW_INLINE float from_bits(uint32_t bits) { return __builtin_bit_cast(float, bits); }

// Integers wrap around. NVRTC has no flag that makes the operators do so.
template <class A, class B>
KEYROW_INLINE auto add(const A& a, const B& b) {
  if constexpr (Integer<A> && Integer<B>) {
    return static_cast<A>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
  } else {
    return a + b;
  }
}

template <class A, class B>
KEYROW_INLINE auto mul(const A& a, const B& b) {
  if constexpr (Integer<A> && Integer<B>) {
    return static_cast<A>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
  } else {
    return a * b;
  }
}

template <Integer T>
KEYROW_INLINE T neg(T x) {
  return mul(x, T{-1});
}

template <Integer T>
KEYROW_INLINE T sub(T a, T b) {
  return add(a, neg(b));
}

template <Integer T>
KEYROW_INLINE T abs(T x) {
  return x < 0 ? neg(x) : x;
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

KEYROW_INLINE auto sigmoid(const auto& x) { return 1.0F / (1.0F + exp(-x)); }

// A cast. A float out of range, or NaN, gives the lowest integer, and so is never a valid index.
template <Scalar T, Scalar V>
KEYROW_INLINE T to(V x) {
  if constexpr (Integer<T> && !Integer<V>) {
    return abs(x) < -static_cast<float>(lowest<T>) ? static_cast<T>(x) : lowest<T>;
  } else {
    return static_cast<T>(x);
  }
}

// To a 16-bit float.
template <class T, class V>
  requires(!Scalar<T>)
KEYROW_INLINE auto to(const V& x) {
  return widen(narrow<T>(x));
}

template <Integer T>
KEYROW_INLINE T trunc_divide(T a, T b) {
  return b == -1 ? neg(a) : a / b;  // The lowest integer divided by -1 would trap.
}

template <Integer T>
KEYROW_INLINE T fmod(T a, T b) {
  return b == -1 ? 0 : a % b;
}

// Has the divisor's sign.
template <Scalar T>
KEYROW_INLINE T remainder(T a, T b) {
  const T rest = fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

template <Integer T>
KEYROW_INLINE T floor_divide(T a, T b) {
  return trunc_divide(a, b) - (fmod(a, b) != remainder(a, b));
}

template <Integer T>
KEYROW_INLINE T shift_left(T a, T count) {
  return count < 0 || count >= T{8 * sizeof a} ? 0 : a << count;
}

template <Integer T>
KEYROW_INLINE T shift_right(T a, T count) {
  constexpr T most = (8 * sizeof a) - 1;
  return a >> (count < 0 || count > most ? most : count);
}

KEYROW_INLINE bool within(Index i, Index begin, Index end) {
  return static_cast<uint64_t>(i - begin) < static_cast<uint64_t>(end - begin);
}

// A negative index counts from the limit.
KEYROW_INLINE Index wrap(Index i, Index limit) { return i + ((i >> 63) & limit); }

struct Sum {
  template <class T>
  static constexpr T neutral = 0;
  static KEYROW_INLINE auto of(const auto& a, const auto& b) { return add(a, b); }
};

struct Prod {
  template <class T>
  static constexpr T neutral = 1;
  static KEYROW_INLINE auto of(const auto& a, const auto& b) { return mul(a, b); }
};

struct Max {
  template <class T>
  static constexpr T neutral = lowest<T>;
  static KEYROW_INLINE auto of(const auto& a, const auto& b) { return maximum(a, b); }
};

struct Min {
  template <class T>
  static constexpr T neutral = highest<T>;
  static KEYROW_INLINE auto of(const auto& a, const auto& b) { return minimum(a, b); }
};

}  // namespace keyrow::fuse::kernel::inline KEYROW_TARGET
