// Casts between all pairs of element types.
#include <limits>

#include "harness.h"

namespace test {
namespace {

template <class R>
class Casts : public testing::Test {};
TYPED_TEST_SUITE(Casts, AllRegisters);

template <class U>
Exact model_cast(Exact x, bool from_integer, bool saturate) {
  if constexpr (integer_element<U>) {
    using Limits = std::numeric_limits<U>;
    if (from_integer && !saturate) return static_cast<U>(static_cast<__int128>(x));
    return std::isnan(x) ? 0
                         : std::clamp<Exact>(std::nearbyint(x), Limits::min(), Limits::max()) + 0;
  } else if constexpr (minifloat_element<U>) {
    const float largest = format<U>().largest();
    const float lowest = std::same_as<U, fp8_e8m0_t> ? format<U>().value(0) : -largest;
    const auto wide = static_cast<float>(x);
    return format<U>().round(saturate ? std::clamp(wide, lowest, largest) : wide);
  } else {
    return static_cast<float>(x);
  }
}

// Not inlined, so that each pair of types costs the compiler little more than its cast.
template <class U, std::size_t N>
[[gnu::noinline]] void judge(const basic_reg<U, N>& result, const std::vector<Exact>& x,
                             const Flags& active, const std::function<Exact(Exact)>& model) {
  expect_default_rule(
      result, active, [&](std::size_t i, Exact lane) { return same(lane, model(x[i])); },
      typeid(U).name());
}

template <class R>
std::vector<Exact> values_of(const Case<R>& in) {
  std::vector<Exact> values(R::lanes);
  std::ranges::transform(in.x, values.begin(), value_of<typename R::data_type>);
  return values;
}

template <class U>
std::function<Exact(Exact)> model_for(bool from_integer, bool saturate) {
  return [=](Exact x) { return model_cast<U>(x, from_integer, saturate); };
}

template <class R, class... Us>
void check_casts_to() {
  constexpr bool from_integer = integer_element<typename R::data_type>;
  for (const Case<R>& in : cases<R>()) {
    const auto x = values_of(in);
    (judge(cast<Us>(in.a), x, in.active, model_for<Us>(from_integer, false)), ...);
    (judge(saturate_cast<Us>(in.a), x, in.active, model_for<Us>(from_integer, true)), ...);
    if (testing::Test::HasFailure()) return;
  }
}

TYPED_TEST(Casts, ToEachType) {
  check_casts_to<TypeParam, KEYROW_INTEGERS, KEYROW_FLOATS, KEYROW_FLOAT8S>();
}

TEST(Rounding, EachMode) {
  for (const auto& in : cases<ascend::reg_tensor<float>>()) {
    const auto by = [](Exact (*round)(Exact)) {
      return [=](Exact x) { return model_cast<std::int32_t>(round(x), false, true); };
    };
    judge(cast<std::int32_t, rounding::toward_zero>(in.a), values_of(in), in.active, by(truncl));
    judge(cast<std::int32_t, rounding::down>(in.a), values_of(in), in.active, by(floorl));
    judge(cast<std::int32_t, rounding::up>(in.a), values_of(in), in.active, by(ceill));
  }
}

template <class T>
class Minifloats : public testing::Test {};
using Formats = testing::Types<half, bfloat16, KEYROW_FLOAT8S>;
TYPED_TEST_SUITE(Minifloats, Formats);

TYPED_TEST(Minifloats, EachCodeAndEachRoundingBoundary) {
  using T = TypeParam;
  constexpr std::size_t n = reg_tensor<float>::lanes;
  for (unsigned code = 0; code < format<T>().codes(); ++code) {
    const T x = T::from_bits(static_cast<typename T::bits_type>(code));
    ASSERT_TRUE(same(static_cast<float>(x), value_of(x))) << "code " << code;
    ASSERT_TRUE(same(lanes_of(cast<float>(broadcast<n>(x))).back(), value_of(x)))
        << "code " << code;
  }
  for (const float x : format<T>().boundaries()) {
    ASSERT_TRUE(same(value_of(T(x)), format<T>().round(x))) << x;
    ASSERT_TRUE(same(value_of(lanes_of(cast<T>(fill(x))).back()), format<T>().round(x))) << x;
  }
}

}  // namespace
}  // namespace test
