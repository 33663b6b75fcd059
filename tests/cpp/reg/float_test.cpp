#include "lanewise.h"

namespace test {
namespace {

template <class R>
class Floats : public testing::Test {};
TYPED_TEST_SUITE(Floats, AtBothWidths<KEYROW_FLOATS>);

template <class T>
float rounded(float x) {
  return std::same_as<T, float> ? x : format<T>().round(x);
}

// The result must be that of the model in float, moved by at most `ulps`, then rounded to the type.
template <class R>
void check(const char* name, Operation<R> operation, float (*model)(float, float, float),
           int ulps) {
  using T = typename R::data_type;
  check_lanes<R>(name, operation, [=](Exact result, T x, T y, T z) {
    const float exact = model(static_cast<float>(value_of(x)), static_cast<float>(value_of(y)),
                              static_cast<float>(value_of(z)));
    float low = exact;
    float high = exact;
    for (int i = 0; i < ulps && std::isfinite(exact); ++i) {
      low = std::nextafter(low, -INFINITY);
      high = std::nextafter(high, INFINITY);
    }
    return same(result, rounded<T>(exact)) ||
           (low < high && rounded<T>(low) <= result && result <= rounded<T>(high));
  });
}

// NaN wins, and -0 is below 0.
float lesser(float x, float y) {
  if (std::isnan(x) || std::isnan(y)) return NAN;
  return x < y || (x == y && std::signbit(x)) ? x : y;
}

#define CHECK_FLOAT(expression, model, ulps)                                                      \
  check<TypeParam>(                                                                               \
      #expression, KEYROW_OPERATION(expression),                                                  \
      [](float x, [[maybe_unused]] float y, [[maybe_unused]] float z) -> float { return model; }, \
      ulps)

TYPED_TEST(Floats, Arithmetic) {
  CHECK_FLOAT(a + b, x + y, 0);
  CHECK_FLOAT(a - b, x - y, 0);
  CHECK_FLOAT(a * b, x * y, 0);
  CHECK_FLOAT(a / b, x / y, 0);
  CHECK_FLOAT(1.5F / a, 1.5F / x, 0);
  CHECK_FLOAT(-a, -x, 0);
  CHECK_FLOAT(abs(a), std::abs(x), 0);
  CHECK_FLOAT(sqrt(a), std::sqrt(x), 0);
  CHECK_FLOAT(min(a, b), lesser(x, y), 0);
  CHECK_FLOAT(max(a, b), -lesser(-x, -y), 0);
  CHECK_FLOAT(exp(a), static_cast<float>(std::exp(double{x})), 2);
  CHECK_FLOAT(log(a), static_cast<float>(std::log(double{x})), 4);
  CHECK_FLOAT(floor(a), std::floor(x), 0);
  // The model does not keep a NaN's sign.
  check_lanes<TypeParam>(
      "copysign", KEYROW_OPERATION(copysign(a, b)), [](Exact got, auto x, auto y, auto) {
        return same(got, std::copysign(value_of(x), std::isnan(value_of(y)) ? got : value_of(y)));
      });
  CHECK_FLOAT(exp2(a), static_cast<float>(std::exp2(double{x})), 2);
  CHECK_FLOAT(log2(a), static_cast<float>(std::log2(double{x})), 4);
  CHECK_FLOAT(log1p(a), static_cast<float>(std::log1p(double{x})), 4);
  CHECK_FLOAT(tanh(a), static_cast<float>(std::tanh(double{x})), 4);
  CHECK_FLOAT(erf(a), static_cast<float>(std::erf(double{x})), 4);
}

TYPED_TEST(Floats, FmaIsFusedExceptAtSse4sOwnWidth) {
  constexpr bool fused =
      HWY_TARGET != HWY_SSE4 || sizeof(typename TypeParam::data_type) * TypeParam::lanes == 256;
  CHECK_FLOAT(fma(a, b, c), fused ? std::fma(x, y, z) : (x * y) + z, 0);
}

}  // namespace
}  // namespace test
