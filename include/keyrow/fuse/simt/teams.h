// A team is up to 32 neighbouring threads that share an item: one turn of a stage's outer loops.
// The low bits of a thread's number are its lane along the row, and the next its slice of a loop.
#pragma once

#include "keyrow/fuse/kernel/operations.h"

namespace keyrow::fuse::kernel::inline KEYROW_TARGET {

using simt::Pack;

KEYROW_INLINE unsigned thread_number() { return (blockIdx.x * blockDim.x) + threadIdx.x; }
KEYROW_INLINE Index first_item(unsigned team) { return thread_number() / team; }
KEYROW_INLINE Index team_count(unsigned team) { return gridDim.x * blockDim.x / team; }
KEYROW_INLINE Index lane(unsigned lanes) { return threadIdx.x % lanes; }
KEYROW_INLINE Index slice(unsigned lanes, unsigned team) { return threadIdx.x % team / lanes; }

// Takes the innermost loop's counter off an item.
KEYROW_INLINE Index peel(Index& item, Index size) {
  const auto outer = static_cast<Index>(static_cast<uint64_t>(item) / static_cast<uint64_t>(size));
  const Index counter = item - (outer * size);
  item = outer;
  return counter;
}

// The threads of the warp whose numbers differ from this one's only in these bits.
template <unsigned Bits>
KEYROW_INLINE unsigned peers() {
  unsigned mask = 1;
#pragma unroll
  for (unsigned flip = 1; flip < 32; flip *= 2) mask |= (Bits & flip) != 0 ? mask << flip : 0;
  return mask << (threadIdx.x % 32 & ~Bits);
}

// Of those peers, one writes what all have.
template <unsigned Bits>
KEYROW_INLINE bool leads() {
  return (threadIdx.x & Bits) == 0;
}

// N elements, from an address that is aligned to `Step` of them.
template <int N, int Step, class T>
KEYROW_INLINE Pack<T, N> load(const T* from) {
  Pack<T, N> all;
#pragma unroll
  for (int i = 0; i < N; i += Step) {
    const auto part = simt::load<Step>(from + i);
#pragma unroll
    for (int j = 0; j < Step; ++j) all.at[i + j] = part.at[j];
  }
  return all;
}

template <int Step, class T, int N>
KEYROW_INLINE void store(T* to, const Pack<T, N>& all) {
#pragma unroll
  for (int i = 0; i < N; i += Step) {
    Pack<T, Step> part;
#pragma unroll
    for (int j = 0; j < Step; ++j) part.at[j] = all.at[i + j];
    simt::store(to + i, part);
  }
}

// N running reductions.
template <class Reduce, class T, int N>
struct Totals {
  KEYROW_INLINE Totals() {
#pragma unroll
    for (int j = 0; j < N; ++j) at[j] = Reduce::template neutral<T>;
  }

  KEYROW_INLINE void add(int j, T x) { at[j] = Reduce::of(at[j], x); }
  KEYROW_INLINE void add_product(int j, float a, float b) { at[j] = fmaf(a, b, at[j]); }

  // With those of the peers, in a fixed order.
  template <unsigned Bits>
  KEYROW_INLINE void combine() {
#pragma unroll
    for (unsigned flip = 16; flip != 0; flip /= 2) {
      if ((Bits & flip) == 0) continue;
#pragma unroll
      for (int j = 0; j < N; ++j) add(j, __shfl_xor_sync(peers<Bits>(), at[j], flip));
    }
  }

  T at[N];
};

}  // namespace keyrow::fuse::kernel::inline KEYROW_TARGET
