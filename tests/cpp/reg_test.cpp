// The values and masks of keyrow::reg against scalar code, below, at and above the native width.
#include "keyrow/reg.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cmath>
#include <numeric>

namespace {

using namespace keyrow::reg;

template <class Width>
class Reg : public testing::Test {
 protected:
  static constexpr std::size_t n = Width::value;
  using Floats = basic_reg<float, n>;

  Reg() {
    for (std::size_t i = 0; i < n; ++i) {
      x[i] = (static_cast<float>(i * 7 % 11) * 0.25F) + 0.5F;
      y[i] = static_cast<float>(i * 5 % 4) + 0.5F;
    }
  }

  static bool active(std::size_t lane) { return lane % 4 != 1; }
  static Floats masked(const Floats& a) { return a.with_mask((sequence<n>(0U) & 3U) != 1U); }

  // `lane(i)` in the active lanes, zero in the others, and that mask passed on.
  template <class F>
  static void expect_masked(const Floats& result, F lane) {
    std::array<float, n> all{};
    std::array<float, n> stored{};
    stored.fill(-9);
    store(all.data(), result.with_mask(sequence<n>(0) >= 0));
    store(stored.data(), result);
    for (std::size_t i = 0; i < n; ++i) {
      EXPECT_FLOAT_EQ(all[i], active(i) ? lane(i) : 0) << "lane " << i;
      EXPECT_EQ(stored[i], active(i) ? all[i] : -9) << "lane " << i;
    }
  }

  std::array<float, n> x{};
  std::array<float, n> y{};
};

template <std::size_t N>
using Lanes = std::integral_constant<std::size_t, N>;
using Widths = testing::Types<Lanes<1>, Lanes<2>, Lanes<4>, Lanes<8>, Lanes<16>, Lanes<64>>;
TYPED_TEST_SUITE(Reg, Widths);

TYPED_TEST(Reg, ArithmeticRunsUnderTheFirstRegistersMask) {
  const auto& x = this->x;
  const auto& y = this->y;
  const auto a = this->masked(load<TypeParam::value>(x.data()));
  const auto b = load<TypeParam::value>(y.data());
  this->expect_masked(a + b, [&](auto i) { return x[i] + y[i]; });
  this->expect_masked(2 - a, [&](auto i) { return 2 - x[i]; });
  this->expect_masked(-a * b / 3.0F, [&](auto i) { return -x[i] * y[i] / 3; });
  this->expect_masked(fma(a, b, 1.0F), [&](auto i) { return std::fma(x[i], y[i], 1.0F); });
  this->expect_masked(min(a, b), [&](auto i) { return std::min(x[i], y[i]); });
  this->expect_masked(max(a, b), [&](auto i) { return std::max(x[i], y[i]); });
  this->expect_masked(sqrt(a), [&](auto i) { return std::sqrt(x[i]); });
  this->expect_masked(log(a), [&](auto i) { return std::log(x[i]); });
  float sum = 0;
  for (std::size_t i = 0; i < x.size(); ++i) sum += this->active(i) ? x[i] : 0;
  this->expect_masked(reduce_sum(a), [&](auto) { return sum; });
}

TYPED_TEST(Reg, ComparisonsAreFalseOutsideTheMask) {
  auto& x = this->x;
  const auto& y = this->y;
  x[x.size() / 2] = NAN;
  const auto a = this->masked(load<TypeParam::value>(x.data()));
  const auto b = load<TypeParam::value>(y.data());
  const auto expect = [&](const auto& result, auto holds) {
    std::uint64_t bits = 0;
    for (std::size_t i = 0; i < x.size(); ++i) {
      if (this->active(i) && holds(x[i], y[i])) bits |= std::uint64_t{1} << i;
    }
    EXPECT_EQ(to_bits(result), bits);
    EXPECT_EQ(any(result), bits != 0);
  };
  expect(a == b, std::equal_to());
  expect(a != b, std::not_equal_to());
  expect(a < b, std::less());
  expect(a <= b, std::less_equal());
  expect(a > b, std::greater());
  expect(a >= b, std::greater_equal());
  expect(!(a < b), std::not_fn(std::less()));
  expect((a < b) | (a == b), std::less_equal());
  expect((a <= b) & (a >= b), std::equal_to());
  expect((a <= b) ^ (a < b), std::equal_to());

  std::array<float, TypeParam::value> out{};
  store(out.data(), select(a > b, b, -1.0F));
  for (std::size_t i = 0; i < x.size(); ++i) {
    EXPECT_EQ(out[i], this->active(i) && x[i] > y[i] ? y[i] : -1);
  }
}

TYPED_TEST(Reg, NanWinsMinAndMaxFromEitherSide) {
  const auto a = load<TypeParam::value>(this->x.data());
  for (const auto& result : {min(a, NAN), min(NAN, a), max(a, NAN), max(NAN, a)}) {
    EXPECT_TRUE(std::isnan(first_lane(result)));
  }
}

TYPED_TEST(Reg, IntegersWrap) {
  std::array<std::uint32_t, TypeParam::value> out{};
  const auto a = sequence<TypeParam::value>(0xFFFFFFFEU) * 0x9E3779B9U;
  store(out.data(), ((a ^ (a >> 7)) | 1U) + 0x80000000U);
  for (std::uint32_t i = 0; i < out.size(); ++i) {
    const std::uint32_t lane = (0xFFFFFFFEU + i) * 0x9E3779B9U;
    EXPECT_EQ(out[i], ((lane ^ (lane >> 7)) | 1U) + 0x80000000U);
  }
  EXPECT_EQ(first_lane(bit_cast<float>(broadcast<TypeParam::value>(0x3FC00000U))), 1.5F);
}

TEST(RegTail, StopsAtAGuardPage) {
  constexpr std::size_t lanes = reg_tensor<float>::lanes;
  const auto page = static_cast<std::size_t>(getpagesize());
  void* const pages =
      mmap(nullptr, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  float* const end = static_cast<float*>(pages) + (page / sizeof(float));
  ASSERT_EQ(mprotect(end, page, PROT_NONE), 0);
  for (std::size_t count = 0; count <= 3 * lanes; ++count) {
    float* const x = end - count;
    std::iota(x, end, 1.0F);
    for (std::size_t left = count, at = 0; left > 0; at += lanes) {
      const auto a = load<lanes>(x + at, left);
      store(x + at, a.with_mask(update_mask<float>(left)) * 2);
    }
    for (std::size_t i = 0; i < count; ++i) ASSERT_EQ(x[i], 2 * (i + 1)) << "count " << count;
  }
  munmap(pages, 2 * page);
}

}  // namespace
