// One step of Adagrad, with a sum for each element or for each row.
#pragma once

#include <concepts>

#include "table/formulas/sgd.h"

namespace keyrow {

template <class T>
concept any_adagrad = std::same_as<T, Adagrad> || std::same_as<T, RowwiseAdagrad>;

// State starts at zero, so the initial accumulator value is added on reading.
struct AdagradFactors {
  static constexpr StateSlot layout[] = {{"sum", true}};
  static constexpr std::size_t slots = 1;

  Descent descent;
  float rate;  // -lr / (1 + (t - 1) lr_decay)
  float initial;
  float eps;
};

struct AdagradStep : AdagradFactors {
  template <class V>
  KEYROW_SHARED void operator()(V& w, V* state, const V& g) const {
    const V d = descent(w, g);
    state[0] = fma(d, d, state[0]);
    w = fma(d / (sqrt(state[0] + initial) + eps), rate, w);
  }
};

struct RowwiseAdagradStep : AdagradFactors {
  // Given the mean square of the row's descent, gives the step of its elements.
  KEYROW_SHARED SgdStep for_row(float& sum, float mean_square) const {
    sum += mean_square;
    return {.descent = descent, .rate = rate / (__builtin_sqrtf(sum + initial) + eps)};
  }
};

}  // namespace keyrow
