// Reads and writes W neighbouring elements of an array as float32, whatever it stores.
#pragma once

#include "cuda/kernels/scalar.h"
#include "keyrow/simt/numbers.h"
#include "pipeline/operands.h"
#include "pipeline/plan.h"
#include "table/codec.h"
#include "table/formulas/rounding.h"

namespace keyrow::cuda {

template <int W>
using Floats = simt::Pack<float, W>;

template <int N, class F>
KEYROW_DEVICE void unrolled(const F& work) {
  KEYROW_UNROLLED
  for (int i = 0; i < N; ++i) work(i);
}

template <int W>
using Width = std::integral_constant<int, W>;

// One kernel has the code of each width, so that tables of any dims share a launch.
template <class F>
KEYROW_DEVICE void with_width(const LanePlan& plan, const F& work) {
  if (plan.width == 4) return work(Width<4>{});
  plan.width == 2 ? work(Width<2>{}) : work(Width<1>{});
}

// The usual case gets code of its own, with fewer branches and registers.
template <class F>
KEYROW_DEVICE void with_flag(bool flag, const F& work) {
  flag ? work(std::true_type{}) : work(std::false_type{});
}

// Calls work(width, i, column) for the pieces of each row that this thread has.
template <class F>
KEYROW_DEVICE void each_piece(const Grid& grid, std::size_t count, const LanePlan plan,
                              const F& work) {
  with_width(plan, [&]<int W>(Width<W> width) {
    grid.each_group(count, plan.lanes, [&](std::size_t i, unsigned lane) {
#pragma unroll 1
      for (unsigned column = lane * W; column < plan.dim; column += plan.lanes * W)
        work(width, i, column);
    });
  });
}

// The elements' bytes. Widening is a step of its own, because it waits for the load, and a thread
// should have all its loads under way first.
template <int W>
struct Stored {
  simt::Pack<std::uint32_t, W> words;

  static KEYROW_DEVICE Stored load(const void* array, Dtype dtype, std::size_t at) {
    Stored x{};
    array = global(array);
    const auto* const narrow = static_cast<const std::uint16_t*>(array) + at;
    if (dtype == Dtype::float32) {
      x.words = simt::load<W>(static_cast<const std::uint32_t*>(array) + at);
    } else if constexpr (W == 1) {
      x.words.at[0] = *narrow;
    } else {
      const auto pairs = simt::load<W / 2>(reinterpret_cast<const std::uint32_t*>(narrow));
      unrolled<W / 2>([&](int i) { x.words.at[i] = pairs.at[i]; });
    }
    return x;
  }

  KEYROW_DEVICE void store(const Target& to, std::size_t at) const {
    void* const array = global(to.data);
    auto* const narrow = static_cast<std::uint16_t*>(array) + at;
    if (to.dtype == Dtype::float32) {
      simt::store(static_cast<std::uint32_t*>(array) + at, words);
    } else if constexpr (W == 1) {
      *narrow = static_cast<std::uint16_t>(words.at[0]);
    } else {
      simt::Pack<std::uint32_t, W / 2> pairs;
      unrolled<W / 2>([&](int i) { pairs.at[i] = words.at[i]; });
      simt::store(reinterpret_cast<std::uint32_t*>(narrow), pairs);
    }
  }

  [[nodiscard]] KEYROW_DEVICE Floats<W> widen(Dtype dtype) const {
    Floats<W> x;
    const auto half = [&](int i) {
      return static_cast<std::uint16_t>(words.at[i / 2] >> (i % 2 * 16U));
    };
    if (dtype == Dtype::float32) {
      unrolled<W>([&](int i) { x.at[i] = __uint_as_float(words.at[i]); });
    } else if (dtype == Dtype::float16) {
      unrolled<W>([&](int i) { x.at[i] = simt::from_float16(half(i)); });
    } else {
      unrolled<W>([&](int i) { x.at[i] = simt::from_bfloat16(half(i)); });
    }
    return x;
  }

  static KEYROW_DEVICE Stored nearest(const Floats<W>& x, Dtype dtype) {
    return narrow(
        x, dtype, [&](int i) { return simt::to_float16(x.at[i]); },
        [&](int i) { return simt::to_bfloat16(x.at[i]); });
  }

  // noise(i) is for element i. A GPU's own NaN has a payload of ones, in which that would carry.
  template <class F>
  static KEYROW_DEVICE Stored stochastic(const Floats<W>& x, Dtype dtype, const F& noise) {
    const auto plain = [&](int i) { return with_plain_nans(Float(x.at[i])); };
    return narrow(
        x, dtype,
        [&](int i) { return simt::to_float16(dithered_float16(plain(i), noise(i)).value); },
        [&](int i) { return dithered_bfloat16(plain(i), noise(i)).value >> 16; });
  }

 private:
  template <class F, class G>
  static KEYROW_DEVICE Stored narrow(const Floats<W>& x, Dtype dtype, const F& as_float16,
                                     const G& as_bfloat16) {
    Stored y{};
    const auto set = [&](int i, std::uint32_t bits) { y.words.at[i / 2] |= bits << (i % 2 * 16U); };
    if (dtype == Dtype::float32) {
      unrolled<W>([&](int i) { y.words.at[i] = __float_as_uint(x.at[i]); });
    } else if (dtype == Dtype::float16) {
      unrolled<W>([&](int i) { set(i, as_float16(i)); });
    } else {
      unrolled<W>([&](int i) { set(i, as_bfloat16(i)); });
    }
    return y;
  }
};

template <int W>
KEYROW_DEVICE Floats<W> read(const void* array, Dtype dtype, std::size_t at) {
  return Stored<W>::load(array, dtype, at).widen(dtype);
}

// With its exponent in that of a float16, an E4M3 is 2^-8 of itself, even if it is subnormal.
KEYROW_DEVICE float from_float8(std::uint32_t bits) {
  return 256 * simt::from_float16(
                   static_cast<std::uint16_t>(((bits & 0x7FU) << 7U) | ((bits & 0x80U) << 8U)));
}

// The type of what load_piece gives.
constexpr Dtype as_loaded(Dtype dtype) { return is_quantised(dtype) ? Dtype::float32 : dtype; }

// A piece of a row of any type. The codes of a quantised one are all in one word.
template <int W>
KEYROW_DEVICE Stored<W> load_piece(const Source& from, Dtype dtype, std::size_t row,
                                   unsigned column) {
  if (!is_quantised(dtype)) return Stored<W>::load(from.data, dtype, (row * from.stride) + column);
  const auto* const words =
      static_cast<const std::uint32_t*>(global(from.data)) + (row * from.stride / 4);
  const Scaling scaling{__uint_as_float(words[0]), __uint_as_float(words[1])};
  const std::uint32_t codes = words[word_at(dtype, column) / 4] >> bit_at(dtype, column);
  Stored<W> piece;
  unrolled<W>([&](unsigned i) {
    const std::uint32_t bits = (codes >> (i * code_bits(dtype))) & ((1U << code_bits(dtype)) - 1);
    const float code = dtype == Dtype::float8 ? from_float8(bits) : static_cast<float>(bits);
    piece.words.at[i] = __float_as_uint(dequantised(Float(code), scaling).value);
  });
  return piece;
}

template <int W>
KEYROW_DEVICE Floats<W> read(const Source& from, std::size_t row, unsigned column) {
  return load_piece<W>(from, from.dtype, row, column).widen(as_loaded(from.dtype));
}

}  // namespace keyrow::cuda
