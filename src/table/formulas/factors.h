// Folds an optimizer's settings into the formula of step t, which counts from 1.
#pragma once

#include <concepts>

#include "table/formulas/step.h"

namespace keyrow {

constexpr float narrow(double value) { return static_cast<float>(value); }

// By squaring, because pow() has other last bits on a GPU.
constexpr double power(double base, std::uint64_t exponent) {
  double result = 1;
  for (; exponent != 0; exponent /= 2, base *= base) {
    if (exponent % 2 != 0) result *= base;
  }
  return result;
}

KEYROW_SHARED Step step_for(const AdamW& adamw, std::uint64_t t) {
  const AdamWFactors factors{
      .decay = narrow(1 - (adamw.lr * adamw.weight_decay)),
      .beta1 = narrow(adamw.beta1),
      .gain1 = narrow(adamw.maximize ? adamw.beta1 - 1 : 1 - adamw.beta1),
      .beta2 = narrow(adamw.beta2),
      .gain2 = narrow(1 - adamw.beta2),
      .rate = narrow(-adamw.lr / (1 - power(adamw.beta1, t))),
      .correction = narrow(1 / __builtin_sqrt(1 - power(adamw.beta2, t))),
      .eps = narrow(adamw.eps),
  };
  if (adamw.amsgrad) return AdamWStep<true>{factors};
  return AdamWStep<false>{factors};
}

template <class Settings>
KEYROW_SHARED Descent descent_of(const Settings& settings) {
  return {.sign = settings.maximize ? -1.0F : 1.0F, .weight_decay = narrow(settings.weight_decay)};
}

KEYROW_SHARED Step step_for(const SGD& sgd, std::uint64_t t) {
  if (sgd.momentum == 0) return SgdStep{.descent = descent_of(sgd), .rate = narrow(-sgd.lr)};
  return MomentumStep{.descent = descent_of(sgd),
                      .momentum = narrow(sgd.momentum),
                      .gain = narrow(t == 1 ? 1 : 1 - sgd.dampening),
                      .momentum_rate = narrow(-sgd.lr * (sgd.nesterov ? sgd.momentum : 1)),
                      .gradient_rate = narrow(sgd.nesterov ? -sgd.lr : 0)};
}

template <any_adagrad Settings>
KEYROW_SHARED Step step_for(const Settings& adagrad, std::uint64_t t) {
  const AdagradFactors factors{
      .descent = descent_of(adagrad),
      .rate = narrow(-adagrad.lr / (1 + (static_cast<double>(t - 1) * adagrad.lr_decay))),
      .initial = narrow(adagrad.initial_accumulator_value),
      .eps = narrow(adagrad.eps)};
  if (std::same_as<Settings, Adagrad>) return AdagradStep{factors};
  return RowwiseAdagradStep{factors};
}

KEYROW_SHARED Step step_for(const Ftrl& ftrl, std::uint64_t) {
  return FtrlStep{
      .sign = ftrl.maximize ? -1.0F : 1.0F,
      .lr = narrow(ftrl.lr),
      .inverse_lr = narrow(1 / (ftrl.lr > FtrlStep::least_lr ? ftrl.lr : FtrlStep::least_lr)),
      .initial = narrow(ftrl.initial_accumulator_value),
      .l1 = narrow(ftrl.l1),
      .damping = narrow(ftrl.beta + (ftrl.lr * ftrl.l2))};
}

KEYROW_SHARED Step step_for(const Optimizer& optimizer, std::uint64_t t) {
  Step step;
  with_kind(optimizer, [&](const auto& settings) { step = step_for(settings, t); });
  return step;
}

}  // namespace keyrow
