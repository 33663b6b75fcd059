// The loop along a row, and memory access within it.
#pragma once

#include "keyrow/fuse/kernel/values.h"

namespace keyrow::fuse::kernel::inline KEYROW_TARGET {

// N elements of a row. The last strip steps back over its neighbour to stay whole, so nothing is
// masked, and each lane holds a real element.
template <Index N>
struct Strip {
  Index start;
  Index number;
  Index repeated;  // How many of its first lanes the previous strip had too.
};

constexpr Index lanes_for(Index size) {
  return size < max_lanes ? static_cast<Index>(std::bit_floor(size | 1ULL)) : max_lanes;
}

template <Index N>
KEYROW_INLINE Strip<N> strip_of(Index begin, Index size, Index number) {
  const Index overrun = ((number + 1) * N) - size;
  const Index repeated = overrun > 0 ? overrun : 0;
  return {begin + (number * N) - repeated, number, repeated};
}

// Unrolling keeps a row of accumulators in registers.
enum Unrolling : uint8_t { rolled, in_fours, unrolled };

template <Index Size, Unrolling How, class F>
KEYROW_INLINE void each_strip(const F& body, Index first = 0) {
  constexpr Index n = lanes_for(Size);
  constexpr Index count = (Size + n - 1) / n;
  constexpr Index repeats = (count * n) - Size;
  const auto visit = [&](Index i) KEYROW_LAMBDA {
    const Index repeated = i == count - 1 ? repeats : 0;
    body(Strip<n>{first + (i * n) - repeated, i, repeated});
  };
  if constexpr (How == unrolled) {
#pragma GCC unroll 16
    for (Index i = 0; i < count; ++i) visit(i);
  } else if constexpr (How == in_fours) {
#pragma GCC unroll 1
    for (Index four = 0; four < count / 4; ++four) {
#pragma GCC unroll 4
      for (Index i = 0; i < 4; ++i) visit((4 * four) + i);
    }
#pragma GCC unroll 4
    for (Index i = count / 4 * 4; i < count; ++i) visit(i);
  } else {
#pragma GCC unroll 1
    for (Index i = 0; i < count; ++i) visit(i);
  }
}

template <class F>
KEYROW_INLINE void each_strip(Index begin, Index end, const F& body) {
  const Index size = end - begin;
  if (size >= max_lanes) {
    for (Index i = 0; i * max_lanes < size; ++i) body(strip_of<max_lanes>(begin, size, i));
  } else {
    for (Index i = 0; i < size; ++i) body(Strip<1>{begin + i, i, 0});
  }
}

// Calls body(i) for each i below `size` that passes the test. A branch on the test would often be
// mispredicted, so the passing ones are listed first.
template <class Test, class F>
KEYROW_INLINE void each_where(Index size, const Test& test, const F& body) {
  constexpr Index batch = 32;
  for (Index first = 0; first < size; first += batch) {
    Index passed[batch];
    Index count = 0;
    for (Index i = first; i < size && i < first + batch; ++i) {
      passed[count] = i;
      count += test(i);
    }
    for (Index i = 0; i < count; ++i) body(passed[i]);
  }
}

// The strip `at` of the row that starts at `row`.
template <class T, Index N>
KEYROW_INLINE auto load(const T* row, Strip<N> at) {
  if constexpr (N == 1) {
    return widen(row[at.start]);
  } else {
    return widen(reg::load<N>(row + at.start));
  }
}

template <class T, Index N, class V>
KEYROW_INLINE void store(T* row, Strip<N> at, const V& x) {
  if constexpr (N == 1) {
    row[at.start] = narrow<T>(x);
  } else {
    reg::detail::store_every_lane(row + at.start, narrow<T>(spread<N>(x)));
  }
}

template <class T>
KEYROW_INLINE void clear(T* tile, Index size) {
  __builtin_memset(static_cast<void*>(tile), 0, size * sizeof(T));
}

// x, with `neutral` in the lanes that were counted before.
template <Index N, class V, class T>
KEYROW_INLINE auto once(Strip<N> at, const V& x, T neutral) {
  auto lanes = spread<N>(x);
  if constexpr (N > 1) {
    static constexpr int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    if (at.repeated != 0) {
      lanes = select(reg::load<N>(numbers) < static_cast<int32_t>(at.repeated), neutral, lanes);
    }
  }
  return lanes;
}

template <class T, Index N, class V>
KEYROW_INLINE void add_to(T* row, Strip<N> at, const V& x) {
  store(row, at, load(row, at) + once(at, x, T{}));
}

// A register of element(i), for the positions i of the strip. On current CPUs scalar loads are as
// fast as a gather instruction, and they take 64-bit offsets and elements of any size.
template <Index N, class F>
KEYROW_INLINE auto gather(Strip<N> at, const F& element) {
  using T = decltype(element(Index{}));
  if constexpr (N == 1) {
    return widen(element(at.start));
  } else {
    using Lane = reg::detail::lane_t<T>;
    const auto lanes = [&]<Index... K>(std::integer_sequence<Index, K...>) KEYROW_LAMBDA {
      return Packed<Lane, N>{__builtin_bit_cast(Lane, element(at.start + K))...};
    }(std::make_integer_sequence<Index, N>{});
    return widen(reg::load<N>(reinterpret_cast<const T*>(&lanes)));
  }
}

// Calls visit(i) for the positions of the strip that no earlier strip had.
template <Index N, class F>
KEYROW_INLINE void each_lane(Strip<N> at, const F& visit) {
#pragma GCC unroll 16
  for (Index k = 0; k < N; ++k) {
    if (k >= at.repeated) visit(at.start + k);
  }
}

// The lane of x that holds position i.
template <class V, Index N>
KEYROW_INLINE auto lane(const V& x, Strip<N> at, Index i) {
  if constexpr (Scalar<V>) {
    return x;
  } else {
    return pack(x)[i - at.start];
  }
}

// Fetches the start of a row. The hardware follows on by itself.
template <class T>
KEYROW_INLINE void prefetch(const T* row, Index size) {
  constexpr Index line = 64 / sizeof(T);
  const Index fetched = size < 16 * line ? size : 16 * line;
#pragma GCC unroll 4
  for (Index i = 0; i < fetched; i += line) __builtin_prefetch(row + i);
  __builtin_prefetch(row + fetched - 1);
}

// Fetches a row a line at a time, from the loop along another one.
template <class T, Index N>
KEYROW_INLINE void prefetch(const T* row, Strip<N> at) {
  if (at.number * N * sizeof(T) % 64 == 0) __builtin_prefetch(row + at.start);
}

}  // namespace keyrow::fuse::kernel::inline KEYROW_TARGET
