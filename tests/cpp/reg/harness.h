// Seeded lanes, each mask pattern, and a view of a register that does not go through keyrow::reg.
#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <functional>
#include <random>
#include <vector>

#include "keyrow/reg.h"
#include "model.h"

namespace test {

using namespace keyrow::reg;
using Flags = std::vector<bool>;

// A long double holds each value of each element type exactly.
using Exact = long double;

template <class... Ts>
using WholeRegisters = testing::Types<reg_tensor<Ts>..., ascend::reg_tensor<Ts>...>;

template <class... Ts>
using AtBothWidths =
    testing::Types<reg_tensor<Ts>..., ascend::reg_tensor<Ts>..., basic_reg<float, 2>>;

#define KEYROW_INTEGERS int8_t, uint8_t, int16_t, uint16_t, int32_t, uint32_t, int64_t, uint64_t
#define KEYROW_FLOATS half, bfloat16, float
#define KEYROW_FLOAT8S fp8_e4m3fn_t, fp8_e5m2_t, fp8_e8m0_t, hifloat8_t

using AllRegisters = AtBothWidths<KEYROW_INTEGERS, KEYROW_FLOATS, KEYROW_FLOAT8S>;

template <class T>
const char* format_name() {
  if (std::same_as<T, half>) return "half";
  if (std::same_as<T, bfloat16>) return "bfloat16";
  if (std::same_as<T, fp8_e4m3fn_t>) return "e4m3fn";
  if (std::same_as<T, fp8_e5m2_t>) return "e5m2";
  return std::same_as<T, fp8_e8m0_t> ? "e8m0" : "hifloat8";
}

template <class T>
const model::Format& format() {
  static const model::Format& found = model::Format::named(format_name<T>());
  return found;
}

template <class T>
Exact value_of(T x) {
  if constexpr (minifloat_element<T>) {
    return format<T>().value(x.bits);
  } else {
    return x;
  }
}

template <class T>
std::uint64_t bits_of(T x) {
  return std::bit_cast<hwy::UnsignedFromSize<sizeof(T)>>(x);
}

// Equal, with the same sign of zero, or both NaN.
inline bool same(Exact a, Exact b) {
  return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b);
}

inline std::uint64_t random_bits() {
  static std::mt19937_64 engine(1);  // NOLINT(bugprone-random-generator-seed): tests must repeat.
  return engine();
}

// A mix of any bits, edge values, small values and repeats.
template <class T>
std::vector<T> random_lanes(std::size_t count) {
  using Bits = hwy::UnsignedFromSize<sizeof(T)>;
  constexpr std::uint64_t sign = std::uint64_t{1} << ((8 * sizeof(T)) - 1);
  const std::uint64_t infinity = std::same_as<T, half> ? 0x7C00 : (sign >> 8) * 0xFF;
  const std::uint64_t edges[] = {0,        1,        ~std::uint64_t{0}, sign,
                                 sign - 1, infinity, sign | infinity};
  std::vector<T> lanes;
  while (lanes.size() < count) {
    std::uint64_t bits = random_bits();
    const std::uint64_t kind = random_bits() % 8;
    if (kind == 0) bits = edges[bits % std::size(edges)];
    if (kind >= 4 && integer_element<T>) bits = (bits >> (random_bits() % 64)) - 4;
    if (kind >= 4 && std::same_as<T, float>)
      bits = bits_of(static_cast<float>(bits % 1200) / 4 - 150);
    lanes.push_back(std::bit_cast<T>(static_cast<Bits>(bits)));
  }
  return lanes;
}

template <class R>
std::vector<typename R::data_type> lanes_of(const R& a) {
  std::vector<typename R::data_type> lanes(R::lanes);
  for (std::size_t i = 0; i < R::parts; ++i) {
    std::memcpy(&lanes[i * R::part_lanes], &a.reg[i].raw, R::part_lanes * sizeof(lanes[0]));
  }
  return lanes;
}

template <std::size_t Size, std::size_t N>
Flags flags_of(const lane_mask<Size, N>& mask) {
  Flags flags;
  for (const auto& part : mask.part) {
    const auto bits = hn::BitsFromMask(typename lane_mask<Size, N>::tag{}, part);
    for (std::size_t i = 0; i < mask.part_lanes; ++i) flags.push_back(((bits >> i) & 1U) != 0);
  }
  for (std::size_t i = 0; i < N && mask.prefix != mask.irregular; ++i) {
    if (flags[i] != (i < mask.prefix)) ADD_FAILURE() << "the mask's prefix is wrong at lane " << i;
  }
  return flags;
}

template <class R>
R random_reg() {
  return load<R::lanes>(random_lanes<typename R::data_type>(R::lanes).data());
}

template <std::size_t Size, std::size_t N>
predicate<Size, N> random_mask() {
  return (random_reg<basic_reg<hwy::UnsignedFromSize<Size>, N>>() & 2) == 0;
}

// The masks of all patterns, a tail, and random ones. Their number is also the number of rounds.
template <std::size_t Size, std::size_t N>
std::vector<predicate<Size, N>> masks(predicate<Size, N> any) {
  std::vector masks{core::detail::pattern<mask_pattern::every3>(any),
                    core::detail::pattern<mask_pattern::every4>(any)};
  for (const std::size_t count : {0, 1, 2, 3, 4, 8, 16, 32, 64, 128})
    masks.push_back(any.lowest(count));
  for (const std::size_t count : {N / 4, N / 2, N - 1}) masks.push_back(any.lowest(count));
  while (masks.size() < 20 + (1024 / N))
    masks.push_back(masks.size() % 2 == 0 ? any.all() : random_mask<Size, N>());
  return masks;
}

// Three registers. The first is under the mask being tried, and the others under random ones.
template <class R>
struct Case {
  using T = typename R::data_type;

  explicit Case(const typename R::predicate_type& m)
      : a(random_reg<R>().with_mask(m)),
        b(random_reg<R>().with_mask(random_mask<sizeof(T), R::lanes>())),
        c(random_reg<R>().with_mask(random_mask<sizeof(T), R::lanes>())) {}

  R a, b, c;
  std::vector<T> x = lanes_of(a), y = lanes_of(b), z = lanes_of(c);
  Flags active = flags_of(a.mask);
};

template <class R>
const std::vector<Case<R>>& cases() {
  static const auto all = masks(typename R::predicate_type());
  static const std::vector<Case<R>> made(all.begin(), all.end());
  return made;
}

// The default rule: `accept` judges each active lane, the others are zero, and the mask passes on.
template <class R>
void expect_default_rule(const R& result, const Flags& active,
                         const std::function<bool(std::size_t, Exact)>& accept, const char* name) {
  ASSERT_TRUE(flags_of(result.mask) == active) << name << " has the wrong mask";
  const auto lanes = lanes_of(result);
  for (std::size_t i = 0; i < R::lanes; ++i) {
    ASSERT_TRUE(active[i] ? accept(i, value_of(lanes[i])) : bits_of(lanes[i]) == 0)
        << name << " gives " << value_of(lanes[i]) << " in lane " << i
        << (active[i] ? "" : ", which is off");
  }
}

}  // namespace test
