// One step of SGD, with or without momentum.
#pragma once

#include <cstddef>

#include "keyrow/optimizer.h"
#include "table/shared.h"

namespace keyrow {

// The gradient that a step goes against, with the L2 penalty's share.
struct Descent {
  float sign;  // -1 to maximize
  float weight_decay;

  template <class V>
  KEYROW_SHARED V operator()(const V& w, const V& g) const {
    return fma(w, weight_decay, g * sign);
  }
};

struct SgdStep {
  static constexpr const StateSlot* layout = nullptr;
  static constexpr std::size_t slots = 0;

  Descent descent;
  float rate;  // -lr

  template <class V>
  KEYROW_SHARED void operator()(V& w, V*, const V& g) const {
    w = fma(descent(w, g), rate, w);
  }
};

struct MomentumStep {
  static constexpr StateSlot layout[] = {{"momentum"}};
  static constexpr std::size_t slots = 1;

  Descent descent;
  float momentum;
  float gain;           // 1 - dampening, and 1 in the first step
  float momentum_rate;  // -lr, or with Nesterov -lr momentum
  float gradient_rate;  // 0, or with Nesterov -lr

  template <class V>
  KEYROW_SHARED void operator()(V& w, V* state, const V& g) const {
    const V d = descent(w, g);
    state[0] = fma(d, gain, state[0] * momentum);
    w = w + fma(state[0], momentum_rate, d * gradient_rate);
  }
};

}  // namespace keyrow
