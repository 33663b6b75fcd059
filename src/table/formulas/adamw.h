// One AdamW step on any value type that has arithmetic, fma, sqrt and max.
#pragma once

#include <cstddef>

#include "keyrow/optimizer.h"
#include "table/shared.h"

namespace keyrow {

// The settings and bias corrections of one step, folded into float factors.
struct AdamWFactors {
  float decay;  // 1 - lr weight_decay
  float beta1;
  float gain1;  // 1 - beta1, negated to maximize
  float beta2;
  float gain2;       // 1 - beta2
  float rate;        // -lr / (1 - beta1^t)
  float correction;  // 1 / sqrt(1 - beta2^t)
  float eps;
};

template <bool Amsgrad>
struct AdamWStep : AdamWFactors {
  static constexpr StateSlot layout[3] = {{"m"}, {"v", true}, {"max_v", true}};
  static constexpr std::size_t slots = Amsgrad ? 3 : 2;

  template <class V>
  KEYROW_SHARED void operator()(V& w, V* state, const V& g) const {
    V& m = state[0];
    V& v = state[1];
    m = fma(g, gain1, m * beta1);
    v = fma(g * gain2, g, v * beta2);
    if constexpr (Amsgrad) state[2] = max(state[2], v);
    w = fma(m / fma(sqrt(state[slots - 1]), correction, eps), rate, w * decay);
  }
};

}  // namespace keyrow
