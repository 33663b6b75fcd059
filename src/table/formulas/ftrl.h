// One step of FTRL-Proximal (McMahan et al., 2013, "Ad Click Prediction: a View from the
// Trenches").
#pragma once

#include <cstddef>

#include "keyrow/optimizer.h"
#include "table/shared.h"

namespace keyrow {

// The paper's z is evidence up to l1, and past that the weight in units of lr. A step takes the
// first part from z and the second from the weight itself. With a constant lr that is the paper's
// step, and a new lr changes neither the weights that were learned nor which of them are zero.
struct FtrlStep {
  static constexpr StateSlot layout[] = {{"z"}, {"n", true}};
  static constexpr std::size_t slots = 2;
  static constexpr double least_lr = 1e-20;  // z divides by lr, which a schedule may take to 0.

  float sign;  // -1 to maximize
  float lr;
  float inverse_lr;
  float initial;
  float l1;
  float damping;  // beta + lr l2

  template <class V>
  KEYROW_SHARED void operator()(V& w, V* state, const V& g) const {
    V& z = state[0];
    V& n = state[1];
    const V after = sqrt(fma(g, g, n) + initial);
    const V scale = after + damping;
    // First values are not in z yet.
    const V pull = w * select(n == 0.0F, after - __builtin_sqrtf(initial), scale);
    const V evidence = fma(g, sign, min(max(z, -l1), l1));
    n = fma(g, g, n);
    z = fma(pull, -inverse_lr, evidence);
    const V scaled = (evidence * lr) - pull;
    const float threshold = lr * l1;
    w = select(scale == 0.0F, w, (min(max(scaled, -threshold), threshold) - scaled) / scale);
  }
};

}  // namespace keyrow
