// Checks operations of up to three registers, lane by lane.
#pragma once

#include "harness.h"

namespace test {

template <class R>
using Operation = R (*)(const R& a, const R& b, const R& c);

// `accept(result, x, y, z)` judges one lane.
template <class R>
void check_lanes(const char* name, Operation<R> operation,
                 const std::function<bool(Exact, typename R::data_type, typename R::data_type,
                                          typename R::data_type)>& accept) {
  for (const Case<R>& in : cases<R>()) {
    const auto judge = [&](std::size_t i, Exact result) {
      return accept(result, in.x[i], in.y[i], in.z[i]);
    };
    expect_default_rule(operation(in.a, in.b, in.c), in.active, judge, name);
    if (testing::Test::HasFatalFailure()) return;
  }
}

}  // namespace test

#define KEYROW_OPERATION(expression)                          \
  [](const TypeParam& a, [[maybe_unused]] const TypeParam& b, \
     [[maybe_unused]] const TypeParam& c) { return expression; }
