// Comparisons and reductions.
#include "harness.h"

namespace test {
namespace {

template <class R>
class Numbers : public testing::Test {};
using Registers = AtBothWidths<KEYROW_INTEGERS, KEYROW_FLOATS>;
TYPED_TEST_SUITE(Numbers, Registers);

template <class R>
void check_comparison(const char* name, typename R::predicate_type (*compare)(const R&, const R&),
                      bool (*model)(Exact, Exact)) {
  for (const Case<R>& in : cases<R>()) {
    for (const R& other : {in.b, in.a}) {
      const auto result = compare(in.a, other);
      const auto y = lanes_of(other);
      Flags expected;
      for (std::size_t i = 0; i < R::lanes; ++i)
        expected.push_back(in.active[i] && model(value_of(in.x[i]), value_of(y[i])));
      ASSERT_TRUE(flags_of(result.reg) == expected && flags_of(result.mask) == in.active) << name;
    }
  }
}

// NOLINTNEXTLINE(bugprone-macro-parentheses): `op` is an operator.
#define CHECK(op)                                               \
  check_comparison<TypeParam>(                                  \
      #op, [](const auto& a, const auto& b) { return a op b; }, \
      [](Exact x, Exact y) { return x op y; })

TYPED_TEST(Numbers, Comparisons) {
  CHECK(==);
  CHECK(!=);
  CHECK(<);
  CHECK(<=);
  CHECK(>);
  CHECK(>=);
}

template <class T>
Exact tree_sum(const Exact* values, std::size_t count) {
  if (count == 1) return values[0];
  const Exact left = tree_sum<T>(values, count / 2);
  const Exact right = tree_sum<T>(values + (count / 2), count / 2);
  if constexpr (integer_element<T>) {
    return static_cast<T>(static_cast<__int128>(left) + static_cast<__int128>(right));
  } else {
    return static_cast<float>(left) + static_cast<float>(right);
  }
}

TYPED_TEST(Numbers, Reductions) {
  using T = typename TypeParam::data_type;
  for (const Case<TypeParam>& in : cases<TypeParam>()) {
    // With NaN among so many lanes nearly each result would be NaN, so try without it too.
    auto tame = in.x;
    std::ranges::replace_if(
        tame, [](T x) { return !integer_element<T> && !(std::abs(value_of(x)) < 200); }, T{});
    for (const auto& lanes : {in.x, tame}) {
      std::vector<Exact> terms(lanes.size());
      Exact most = -HUGE_VALL;
      Exact least = HUGE_VALL;
      for (std::size_t i = 0; i < lanes.size(); ++i) {
        if (!in.active[i]) continue;
        terms[i] = value_of(lanes[i]);
        if (std::isnan(terms[i]) || terms[i] > most) most = terms[i];
        if (std::isnan(terms[i]) || terms[i] < least) least = terms[i];
      }
      Exact sum = tree_sum<T>(terms.data(), terms.size());
      if (minifloat_element<T>) sum = format<T>().round(static_cast<float>(sum));

      const auto a = load<TypeParam::lanes>(lanes.data())
                         .with_mask(typename TypeParam::predicate_type(in.a.mask));
      const auto is = [](Exact expected) {
        return [=](std::size_t, Exact x) { return x == expected || same(x, expected); };
      };
      expect_default_rule(reduce_sum(a), in.active, is(sum), "reduce_sum");
      expect_default_rule(reduce_max(a), in.active, is(most), "reduce_max");
      expect_default_rule(reduce_min(a), in.active, is(least), "reduce_min");
    }
  }
}

}  // namespace
}  // namespace test
