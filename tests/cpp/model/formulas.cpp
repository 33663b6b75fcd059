#include "formulas.h"

#include <algorithm>
#include <cmath>

namespace keyrow::test {
namespace {

std::size_t size_of(const AdamW& o, std::size_t dim) { return (o.amsgrad ? 3 : 2) * dim; }
std::size_t size_of(const SGD& o, std::size_t dim) { return o.momentum != 0 ? dim : 0; }
std::size_t size_of(const Adagrad&, std::size_t dim) { return dim; }
std::size_t size_of(const RowwiseAdagrad&, std::size_t) { return 1; }
std::size_t size_of(const Ftrl&, std::size_t dim) { return 2 * dim; }

void step(const AdamW& o, double t, const Doubles& g, Doubles& w, Doubles& state) {
  for (std::size_t c = 0, dim = w.size(); c < dim; ++c) {
    const double m = state[c] = (o.beta1 * state[c]) + ((1 - o.beta1) * g[c]);
    double u = state[dim + c] = (o.beta2 * state[dim + c]) + ((1 - o.beta2) * g[c] * g[c]);
    if (o.amsgrad) u = state[(2 * dim) + c] = std::max(state[(2 * dim) + c], u);
    w[c] *= 1 - (o.lr * o.weight_decay);
    w[c] -= o.lr * (m / (1 - std::pow(o.beta1, t))) /
            (std::sqrt(u / (1 - std::pow(o.beta2, t))) + o.eps);
  }
}

void step(const SGD& o, double t, const Doubles& g, Doubles& w, Doubles& state) {
  for (std::size_t c = 0; c < w.size(); ++c) {
    double d = g[c] + (o.weight_decay * w[c]);
    if (o.momentum != 0) {
      state[c] = (o.momentum * state[c]) + ((t == 1 ? 1 : 1 - o.dampening) * d);
      d = o.nesterov ? d + (o.momentum * state[c]) : state[c];
    }
    w[c] -= o.lr * d;
  }
}

// Both kinds of Adagrad. The row-wise one has one sum.
void step(const auto& o, double t, Doubles d, Doubles& w, Doubles& sums) {
  const std::size_t sharing = w.size() / sums.size();
  for (std::size_t c = 0; c < w.size(); ++c) {
    d[c] += o.weight_decay * w[c];
    sums[c / sharing] += d[c] * d[c] / static_cast<double>(sharing);
  }
  for (std::size_t c = 0; c < w.size(); ++c) {
    w[c] -= o.lr / (1 + ((t - 1) * o.lr_decay)) * d[c] /
            (std::sqrt(sums[c / sharing] + o.initial_accumulator_value) + o.eps);
  }
}

void step(const Ftrl& o, double, const Doubles& g, Doubles& w, Doubles& state) {
  for (std::size_t c = 0; c < w.size(); ++c) {
    double& n = state[w.size() + c];
    double& z = state[c];
    const auto root = [&] { return std::sqrt(n + o.initial_accumulator_value); };
    const auto scale = [&] { return ((root() + o.beta) / o.lr) + o.l2; };
    z = std::clamp(z, -o.l1, o.l1) - (n == 0 ? 0 : w[c] * scale());
    // The rest is the paper's step.
    const double before = root();
    n += g[c] * g[c];
    z += g[c] - ((root() - before) / o.lr * w[c]);
    w[c] = -std::copysign(std::max(std::abs(z) - o.l1, 0.0), z) / scale();
  }
}

}  // namespace

std::size_t state_size(const Optimizer& optimizer, std::size_t dim) {
  return std::visit([&](const auto& o) { return size_of(o, dim); }, optimizer);
}

void step_row(const Optimizer& optimizer, double t, Doubles gradient, Doubles& w, Doubles& state) {
  std::visit(
      [&](const auto& o) {
        for (double& g : gradient) g = o.maximize ? -g : g;
        step(o, t, gradient, w, state);
      },
      optimizer);
}

}  // namespace keyrow::test
