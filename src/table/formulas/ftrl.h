// One step of FTRL-Proximal (McMahan et al., 2013, "Ad Click Prediction: a View from the
// Trenches").
#pragma once

#include <cstddef>

#include "keyrow/optimizer.h"
#include "table/shared.h"

namespace keyrow {

// The state holds the paper's z times lr. Then nothing divides by lr, and a schedule that changes
// it scales later steps without rescaling what was learned.
struct FtrlStep {
  static constexpr StateSlot layout[] = {{"z"}, {"n", true}};
  static constexpr std::size_t slots = 2;

  float rate;  // lr, negated to maximize
  float initial;
  float threshold;  // lr l1
  float damping;    // beta + lr l2

  template <class V>
  KEYROW_SHARED void operator()(V& w, V* state, const V& g) const {
    V& z = state[0];
    V& n = state[1];
    const V before = sqrt(n + initial);
    n = fma(g, g, n);
    const V after = sqrt(n + initial);
    z = fma(before - after, w, fma(g, rate, z));
    const V shrunk = min(max(z, -threshold), threshold) - z;
    const V scale = after + damping;
    w = select(scale == 0.0F, w, shrunk / scale);
  }
};

}  // namespace keyrow
