// Running reductions, across rows and along one.
#pragma once

#include "keyrow/fuse/kernel/operations.h"
#include "keyrow/fuse/kernel/strips.h"
#include "keyrow/reg/reduce.h"

namespace keyrow::fuse::kernel::inline KEYROW_TARGET {

KEYROW_INLINE auto over_lanes(Sum, const auto& lanes) { return first_lane(reduce_sum(lanes)); }
KEYROW_INLINE auto over_lanes(Max, const auto& lanes) { return first_lane(reduce_max(lanes)); }
KEYROW_INLINE auto over_lanes(Min, const auto& lanes) { return first_lane(reduce_min(lanes)); }

template <class V>
KEYROW_INLINE auto over_lanes(Prod, const V& lanes) {
  typename V::data_type product = 1;
  for (Index k = 0; k < lanes_of<V>; ++k) product *= pack(lanes)[k];
  return product;
}

// An accumulator for each element of a row of `size`, which is at most `Size`.
template <class Reduce, class T, Index Size>
class Row {
 public:
  KEYROW_INLINE explicit Row(Index size = Size) {
#pragma GCC unroll 16
    for (Index i = 0; i * lanes < size; ++i) registers_[i] = spread<lanes>(neutral).reg[0];
    for (T& scalar : scalars_) scalar = neutral;
  }

  template <Index N>
  KEYROW_INLINE auto operator[](Strip<N> at) const {
    if constexpr (N == 1) {
      return scalars_[at.number];
    } else {
      Register value;
      value.reg[0] = registers_[at.number];
      return value;
    }
  }

  template <Index N>
  KEYROW_INLINE void set(Strip<N> at, const auto& x) {
    if constexpr (N == 1) {
      scalars_[at.number] = x;
    } else {
      registers_[at.number] = x.reg[0];
    }
  }

  template <Index N>
  KEYROW_INLINE void add(Strip<N> at, const auto& x) {
    set(at, Reduce::of((*this)[at], x));
  }

  template <Index N>
  KEYROW_INLINE void add_product(Strip<N> at, const auto& a, const auto& b) {
    if constexpr (N == 1) {
      add(at, a * b);
    } else {
      set(at, fma(a, b, (*this)[at]));
    }
  }

 private:
  static constexpr T neutral = Reduce::template neutral<T>;
  static constexpr Index lanes = lanes_for(Size);
  using Register = reg::basic_reg<T, lanes>;

  // Without their masks, which the compiler could not tell are full once they are in memory.
  std::remove_extent_t<decltype(Register::reg)> registers_[(Size + lanes - 1) / lanes];
  T scalars_[lanes];
};

// A row of strip(at), to stay in registers while a loop meets it with many others.
template <Index Size, class F>
KEYROW_INLINE auto hold(const F& strip) {
  Row<Sum, float, Size> row;
  each_strip<Size, unrolled>([&](auto at) KEYROW_LAMBDA { row.set(at, strip(at)); });
  return row;
}

// One accumulator for all elements of rows of up to `Size`.
template <class Reduce, class T, Index Size>
class Total {
 public:
  KEYROW_INLINE void add(T x) { scalar_ = Reduce::of(scalar_, x); }

  template <Index N>
  KEYROW_INLINE void add(Strip<N> at, const auto& x) {
    if constexpr (N == 1) {
      add(x);
    } else {
      put(Reduce::of(lanes_, once(at, x, neutral)));
    }
  }

  template <Index N>
  KEYROW_INLINE void add_product(Strip<N> at, const auto& a, const auto& b) {
    if constexpr (N == 1) {
      add(a * b);
    } else {
      put(fma(once(at, a, neutral), once(at, b, neutral), lanes_));
    }
  }

  KEYROW_INLINE T result() const {
    if constexpr (Size == 1) {
      return scalar_;
    } else if constexpr (Size < block) {
      return over_lanes(Reduce{}, all_lanes());
    } else {
      return Reduce::of(over_lanes(Reduce{}, all_lanes()), scalar_);
    }
  }

 private:
  static constexpr T neutral = Reduce::template neutral<T>;

  using Lanes = decltype(spread<lanes_for(Size)>(neutral));
  // Two registers take turns, so that a strip need not wait for the one before it.
  static constexpr bool in_turns = Size >= 4 * max_lanes;

  KEYROW_INLINE void put(const Lanes& next) {
    lanes_ = in_turns ? other_ : next;
    other_ = next;
  }
  KEYROW_INLINE Lanes all_lanes() const { return in_turns ? Reduce::of(lanes_, other_) : lanes_; }

  T scalar_ = neutral;
  Lanes lanes_ = spread<lanes_for(Size)>(neutral);
  Lanes other_ = lanes_;
};

// Additions to scattered elements. They wait, in order, while those are fetched. There is no
// destructor, which would need the C++ run time that kernels do without.
template <class T>
class Additions {
 public:
  // One that is not `wanted` is overwritten by the next, so nothing branches on that.
  KEYROW_INLINE void add(bool wanted, T& element, T value) {
    const T* const fetched[] = {values_, &element};
    __builtin_prefetch(fetched[wanted], 1);
    elements_[count_] = &element;
    values_[count_] = value;
    count_ += wanted;
    if (count_ == most) flush();
  }

  KEYROW_INLINE void flush() {
    for (Index i = 0; i < count_; ++i) *elements_[i] += values_[i];
    count_ = 0;
  }

 private:
  static constexpr Index most = 256;

  Index count_ = 0;
  T* elements_[most];
  T values_[most];
};

}  // namespace keyrow::fuse::kernel::inline KEYROW_TARGET
