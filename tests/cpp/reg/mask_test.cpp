#include "harness.h"

namespace test {
namespace {

template <class R>
class Masks : public testing::Test {};
using EachSize = WholeRegisters<hifloat8_t, half, float, int64_t>;
TYPED_TEST_SUITE(Masks, EachSize);

Flags flags_where(std::size_t count, const std::function<bool(std::size_t)>& holds) {
  Flags flags;
  for (std::size_t i = 0; i < count; ++i) flags.push_back(holds(i));
  return flags;
}

template <class R>
constexpr bool is_ascend = std::same_as<R, ascend::reg_tensor<typename R::data_type>>;

template <class R, mask_pattern P>
Flags pattern_flags() {
  using T = typename R::data_type;
  return is_ascend<R> ? flags_of(ascend::make_mask<P, T>().reg) : flags_of(make_mask<P, T>().reg);
}

#define CHECK_MASK(pattern, rule)                                \
  EXPECT_EQ((pattern_flags<TypeParam, mask_pattern::pattern>()), \
            flags_where(n, [](std::size_t i) { return rule; }))

TYPED_TEST(Masks, Patterns) {
  constexpr std::size_t n = TypeParam::lanes;
  CHECK_MASK(all, i < n);
  CHECK_MASK(none, i >= n);
  CHECK_MASK(vl1, i < 1);
  CHECK_MASK(vl2, i < 2);
  CHECK_MASK(vl3, i < 3);
  CHECK_MASK(vl4, i < 4);
  CHECK_MASK(vl8, i < 8);
  CHECK_MASK(vl16, i < 16);
  CHECK_MASK(vl32, i < 32);
  CHECK_MASK(vl64, i < 64);
  CHECK_MASK(vl128, i < 128);
  CHECK_MASK(every3, i % 3 == 0);
  CHECK_MASK(every4, i % 4 == 0);
  CHECK_MASK(half, i < n / 2);
  CHECK_MASK(quarter, i < n / 4);
}

TYPED_TEST(Masks, LogicAndSelect) {
  using P = typename TypeParam::predicate_type;
  constexpr std::size_t n = TypeParam::lanes;
  constexpr std::size_t size = sizeof(typename TypeParam::data_type);
  for (const P& m : masks(P())) {
    const P p = random_mask<size, n>().with_mask(m);
    const P q = random_mask<size, n>();
    const P c = random_mask<size, n>();
    const Flags on = flags_of(m.reg);
    const Flags x = flags_of(p.reg);
    const Flags y = flags_of(q.reg);
    const Flags chosen = flags_of(c.reg);
    const auto expect = [&](const P& result, const std::function<bool(std::size_t)>& holds) {
      EXPECT_TRUE(flags_of(result.reg) == flags_where(n, holds) && flags_of(result.mask) == on);
    };
    expect(p && q, [&](std::size_t i) { return on[i] && x[i] && y[i]; });
    expect(p & q, [&](std::size_t i) { return on[i] && x[i] && y[i]; });
    expect(p || q, [&](std::size_t i) { return on[i] && (x[i] || y[i]); });
    expect(p | q, [&](std::size_t i) { return on[i] && (x[i] || y[i]); });
    expect(p ^ q, [&](std::size_t i) { return on[i] && x[i] != y[i]; });
    expect(!p, [&](std::size_t i) { return on[i] && !x[i]; });
    expect(select(c, p, q), [&](std::size_t i) { return chosen[i] ? x[i] : y[i]; });
    EXPECT_EQ(count_true(m), std::ranges::count(on, true));
    EXPECT_EQ(any(m), count_true(m) != 0);

    // reg_tensor<bool> has a flag a byte, and wider lanes follow their lowest byte.
    using Bool = basic_reg<bool, n * size>;
    const Bool bytes = m;
    EXPECT_EQ(flags_of(bytes.reg),
              flags_where(n * size, [&](std::size_t i) { return on[i / size]; }));
    const Bool scattered = select(bytes, Bool(random_mask<1, n * size>()), bytes);
    EXPECT_EQ(flags_of(P(scattered).reg),
              flags_where(n, [f = flags_of(scattered.reg)](std::size_t i) { return f[i * size]; }));
  }
}

TEST(UpdateMask, CountsDown) {
  std::uint32_t left = 70;
  EXPECT_EQ(to_bits(ascend::update_mask<float>(left)), ~std::uint64_t{0});
  EXPECT_EQ(left, 6);
  EXPECT_EQ(to_bits(ascend::update_mask<float>(left)), 0b111111);
  EXPECT_EQ(left, 0);
  EXPECT_EQ(to_bits(update_mask<float>(left)), to_bits(none_mask<float>()));
  EXPECT_EQ(count_true(all_mask<half>()), asc_get_vf_len() / 2);
}

}  // namespace
}  // namespace test
