// Reads strips of quantised rows as float32. table/codec.h has their layout.
#pragma once

#include <cstring>

#include "cpu/kernels/access.h"
#include "table/codec.h"

namespace keyrow::cpu::KEYROW_TARGET {

// As Access. A strip starts at a multiple of its length.
template <Dtype Known>
struct Decoder {
  Source array;

  template <std::size_t N>
  [[nodiscard]] KEYROW_INLINE Strip<N> load(std::size_t row, std::size_t column) const {
    const Scaling scaling{read<float>(bytes(row + offsetof(Scaling, scale))),
                          read<float>(bytes(row + offsetof(Scaling, offset)))};
    const std::uint8_t* const strip =
        bytes(row + (is(Dtype::int4) ? word_at(Dtype::int4, column) : sizeof(Scaling) + column));
    // A register at a time, so that each is widened as it is loaded.
    constexpr std::size_t lanes = Strip<N>::part_lanes;
    return Strip<N>::from_parts([&](std::size_t part) KEYROW_LAMBDA {
      return dequantised(codes<lanes>(strip, part * lanes, bit_at(Dtype::int4, column)), scaling)
          .reg[0];
    });
  }

  // The first strip brings the row's Scaling too.
  template <std::size_t N>
  KEYROW_INLINE void fetch(std::size_t row, std::size_t column) const {
    if (is(Dtype::int4))
      return prefetch<sizeof(Scaling) + (N / 2), to_read>(bytes(row) + (column / 2));
    prefetch<sizeof(Scaling) + N, to_read>(bytes(row) + column);
  }

 private:
  [[nodiscard]] KEYROW_INLINE bool is(Dtype dtype) const {
    return dtype == (Known == any_dtype ? array.dtype : Known);
  }

  [[nodiscard]] KEYROW_INLINE const std::uint8_t* bytes(std::size_t at) const {
    return static_cast<const std::uint8_t*>(array.data) + at;
  }

  template <class T>
  static KEYROW_INLINE T read(const std::uint8_t* from) {
    T value;
    std::memcpy(&value, from, sizeof(T));
    return value;
  }

  // `strip` is where the codes of a strip start, and `column` counts from there.
  template <std::size_t N>
  [[nodiscard]] KEYROW_INLINE Strip<N> codes(const std::uint8_t* strip, std::size_t column,
                                             unsigned bit) const {
    if constexpr (Known == any_dtype) {
      if (is(Dtype::float8)) {
        // Moved under a float16's sign, a finite code is 2^-8 of its number, subnormals too.
        const auto wide =
            reg::cast<std::int16_t>(reg::bit_cast<std::int8_t>(reg::load<N>(strip + column)));
        const auto bits = (reg::bit_cast<std::uint16_t>(wide) << 7) & 0xBFFF;
        return reg::cast<float>(reg::bit_cast<reg::half>(bits)) * 256.0F;
      }
    }
    if (is(Dtype::int8)) return reg::cast<float>(reg::load<N>(strip + column));

    // Each lane shifts its own code out of a word, which takes no shuffle.
    const auto word = [&](std::size_t later) KEYROW_LAMBDA {
      return reg::broadcast<N>(read<std::int32_t>(strip + ((column + later) / 8 * 4)));
    };
    const auto lane = reg::sequence<N>(static_cast<std::int32_t>(column));
    auto words = word(0);
    if constexpr (N == 16) words = select((lane & 8) == 0, words, word(8));
    if constexpr (N < 8) words = words >> bit;
    return reg::cast<float>((words >> ((lane & 7) << 2)) & 15);
  }
};

// The code for any quantised type. Its widest strip is a cache line of the result.
template <class F>
KEYROW_INLINE void with_decoder(const Plan& plan, const Source& source, const F& kernel) {
  run(FewStrips<line_floats>{plan.dim},
      [=](auto strips) KEYROW_LAMBDA { kernel(strips, Decoder<any_dtype>{source}); });
}

}  // namespace keyrow::cpu::KEYROW_TARGET
