#include "table/settings.h"

#include <cmath>
#include <limits>
#include <numbers>

#include "runtime/error.h"

namespace keyrow {
namespace {

void check_finite(const char* name, double value) {
  if (!std::isfinite(value) || std::abs(value) > std::numeric_limits<float>::max()) {
    fail(name, " must be a finite float32 value, got ", value);
  }
}

void check_not_negative(const char* name, double value) {
  check_finite(name, value);
  if (value < 0) fail(name, " must not be negative, got ", value);
}

void check_beta(const char* name, double value) {
  if (std::isnan(value) || value < 0 || value >= 1) fail(name, " must be in [0, 1), got ", value);
}

void check(const AdamW& adamw) {
  check_not_negative("lr", adamw.lr);
  check_beta("betas[0]", adamw.beta1);
  check_beta("betas[1]", adamw.beta2);
  check_not_negative("eps", adamw.eps);
  check_not_negative("weight_decay", adamw.weight_decay);
}

void check(const Normal& normal) {
  check_finite("mean", normal.mean);
  check_not_negative("std", normal.std);
}

void check(const Uniform& uniform) {
  check_finite("low", uniform.low);
  check_finite("high", uniform.high);
  if (uniform.low > uniform.high) {
    fail("low must not exceed high, got ", uniform.low, " and ", uniform.high);
  }
}

void check(const Constant& constant) { check_finite("value", constant.value); }

float narrow(double value) { return static_cast<float>(value); }

Draw formula(const Normal& normal) {
  return NormalDraw{.mean = narrow(normal.mean), .scale = narrow(normal.std * std::numbers::sqrt2)};
}

Draw formula(const Uniform& uniform) {
  return UniformDraw{.center = narrow((uniform.high + uniform.low) / 2),
                     .radius = narrow((uniform.high - uniform.low) / 2)};
}

Draw formula(const Constant& constant) {
  return UniformDraw{.center = narrow(constant.value), .radius = 0};
}

Step formula(const AdamW& adamw, double t) {
  const AdamWFactors factors{
      .decay = narrow(1 - (adamw.lr * adamw.weight_decay)),
      .beta1 = narrow(adamw.beta1),
      .gain1 = narrow(adamw.maximize ? adamw.beta1 - 1 : 1 - adamw.beta1),
      .beta2 = narrow(adamw.beta2),
      .gain2 = narrow(1 - adamw.beta2),
      .rate = narrow(-adamw.lr / (1 - std::pow(adamw.beta1, t))),
      .correction = narrow(1 / std::sqrt(1 - std::pow(adamw.beta2, t))),
      .eps = narrow(adamw.eps),
  };
  if (adamw.amsgrad) return AdamWStep<true>{factors};
  return AdamWStep<false>{factors};
}

}  // namespace

void validate(const Optimizer& optimizer) {
  std::visit([](const auto& settings) { check(settings); }, optimizer);
}

void validate(const Initializer& init) {
  std::visit([](const auto& settings) { check(settings); }, init);
}

Draw draw_for(const Initializer& init) {
  return std::visit([](const auto& settings) { return formula(settings); }, init);
}

Step step_for(const Optimizer& optimizer, std::uint64_t t) {
  return std::visit([&](const auto& settings) { return formula(settings, static_cast<double>(t)); },
                    optimizer);
}

std::size_t state_slots(const Optimizer& optimizer) {
  return std::visit([](const auto& step) { return step.slots; }, step_for(optimizer, 1));
}

}  // namespace keyrow
