#include "lanewise.h"

namespace test {
namespace {

template <class R>
class Integers : public testing::Test {};
TYPED_TEST_SUITE(Integers, WholeRegisters<KEYROW_INTEGERS>);

// The model computes in 128 bits, and then keeps the low ones.
using Wide = __int128;

template <class R>
void check(const char* name, Operation<R> operation, Wide (*model)(Wide, Wide, Wide, Wide)) {
  using T = typename R::data_type;
  check_lanes<R>(name, operation, [=](Exact result, T x, T y, T z) {
    return result == static_cast<T>(model(x, y, z, 8 * sizeof(T)));
  });
}

std::uint64_t raw(Wide x) { return static_cast<std::uint64_t>(x); }
std::uint64_t times(Wide x, Wide y) { return raw(x) * raw(y); }
std::uint64_t power(Wide count, Wide bits) { return std::uint64_t{1} << (raw(count) % raw(bits)); }
Wide floor_divide(Wide x, Wide y) { return (x / y) - (x % y < 0 ? 1 : 0); }

#define CHECK_INTEGER(expression, model)                                        \
  check<TypeParam>(#expression, KEYROW_OPERATION(expression),                   \
                   [](Wide x, [[maybe_unused]] Wide y, [[maybe_unused]] Wide z, \
                      [[maybe_unused]] Wide bits) -> Wide { return model; })

TYPED_TEST(Integers, ArithmeticWraps) {
  CHECK_INTEGER(a + b, x + y);
  CHECK_INTEGER(a - b, x - y);
  CHECK_INTEGER(5 - a, 5 - x);
  CHECK_INTEGER(a * b, times(x, y));
  CHECK_INTEGER(a / b, y == 0 ? 0 : x / y);
  CHECK_INTEGER(fma(a, b, c), times(x, y) + raw(z));
  CHECK_INTEGER(-a, -x);
  CHECK_INTEGER(abs(a), x < 0 ? -x : x);
  CHECK_INTEGER(min(a, b), x < y ? x : y);
  CHECK_INTEGER(max(a, b), x > y ? x : y);
}

TYPED_TEST(Integers, BitsAndShifts) {
  CHECK_INTEGER(a & b, raw(x) & raw(y));
  CHECK_INTEGER(a | b, raw(x) | raw(y));
  CHECK_INTEGER(a ^ b, raw(x) ^ raw(y));
  CHECK_INTEGER(~a, ~raw(x));
  CHECK_INTEGER(a << b, times(x, power(y, bits)));
  CHECK_INTEGER(a >> b, floor_divide(x, power(y, bits)));
  CHECK_INTEGER(a << 67, x * 8);
  CHECK_INTEGER(a >> 3, floor_divide(x, 8));
}

}  // namespace
}  // namespace test
