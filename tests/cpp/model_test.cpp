// Seeded random calls, against a std::map of float64 rows.
#include <cmath>
#include <limits>

#include "helpers.h"

namespace keyrow::test {
namespace {

using Doubles = std::vector<double>;
using Sums = std::map<Key, Doubles>;

constexpr double first_value = 0.25;

class Model {
 public:
  Model(std::size_t dim, const AdamW& adamw) : dim_(dim), adamw_(adamw) {}

  [[nodiscard]] std::size_t size() const { return rows_.size(); }

  Doubles read(Key key, bool insert) {
    if (insert) rows_.try_emplace(key, dim_);
    return rows_.contains(key) ? rows_.at(key).w : Doubles(dim_);
  }

  void assign(Key key, const float* values) {
    rows_.try_emplace(key, dim_).first->second.w.assign(values, values + dim_);
  }

  void add(Sums& sums, Key key, const float* grad, double scale) const {
    if (!rows_.contains(key)) return;
    Doubles& sum = sums.try_emplace(key, dim_).first->second;
    for (std::size_t c = 0; c < dim_; ++c) sum[c] += scale * grad[c];
  }

  void step(const Sums& sums) {
    const AdamW& a = adamw_;
    ++t_;
    for (const auto& [key, sum] : sums) {
      Row& row = rows_.at(key);
      for (std::size_t c = 0; c < dim_; ++c) {
        const double g = a.maximize ? -sum[c] : sum[c];
        row.w[c] *= 1 - (a.lr * a.weight_decay);
        row.m[c] = (a.beta1 * row.m[c]) + ((1 - a.beta1) * g);
        row.v[c] = (a.beta2 * row.v[c]) + ((1 - a.beta2) * g * g);
        row.u[c] = a.amsgrad ? std::max(row.u[c], row.v[c]) : row.v[c];
        row.w[c] -= a.lr * (row.m[c] / (1 - std::pow(a.beta1, t_))) /
                    (std::sqrt(row.u[c] / (1 - std::pow(a.beta2, t_))) + a.eps);
      }
    }
  }

 private:
  struct Row {
    explicit Row(std::size_t dim) : w(dim, first_value), m(dim), v(dim), u(dim) {}
    Doubles w, m, v, u;
  };

  std::size_t dim_;
  AdamW adamw_;
  std::map<Key, Row> rows_;
  double t_ = 0;
};

class ModelTest : public testing::TestWithParam<std::size_t> {
 protected:
  void expect_row(const Floats& actual, std::size_t row, const Doubles& expected,
                  double scale = 1) const {
    for (std::size_t c = 0; c < dim; ++c) {
      ASSERT_NEAR(actual[(row * dim) + c], expected[c], 2e-5 * scale)
          << "row " << row << ", column " << c;
    }
  }

  void check_lookup(const Keys& keys, bool insert) {
    const Floats out = lookup(table, keys, insert);
    for (std::size_t i = 0; i < keys.size(); ++i) expect_row(out, i, model.read(keys[i], insert));
  }

  void assign(const Keys& keys) {
    const Floats values = random.floats(keys.size() * dim);
    table.assign(keys, values);
    for (std::size_t i = 0; i < keys.size(); ++i) model.assign(keys[i], &values[i * dim]);
  }

  void apply(const Keys& keys) {
    const Floats grads = random.floats(keys.size() * dim);
    table.apply(keys, grads);
    Sums sums;
    for (std::size_t i = 0; i < keys.size(); ++i) model.add(sums, keys[i], &grads[i * dim], 1);
    model.step(sums);
  }

  // Checks a pool's output, and adds its gradient to the pending ones.
  void pool(const Keys& keys, bool insert) {
    const auto offsets = random.offsets(1 + random.below(40), keys.size());
    const std::size_t bags = offsets.size() - 1;
    const Floats weights = random.floats(keys.size());
    const Floats grads = random.floats(bags * dim);
    const bool mean = random.below(2) == 0;
    Probe probe;
    PoolOptions options{
        .mode = mean ? Pooling::mean : Pooling::sum, .insert = insert, .probe = &probe};
    if (!mean && random.below(2) == 0) options.weights = weights;
    Floats out(bags * dim, NAN);
    table.pool(keys, offsets, out, options);
    pending += table.backward(probe, grads);

    for (std::size_t bag = 0; bag < bags; ++bag) {
      const auto length = static_cast<double>(offsets[bag + 1] - offsets[bag]);
      Doubles expected(dim);
      for (auto i = offsets[bag]; i < offsets[bag + 1]; ++i) {
        const double scale = (options.weights ? weights[i] : 1.0) / (mean ? length : 1.0);
        const Doubles row = model.read(keys[i], insert);
        for (std::size_t c = 0; c < dim; ++c) expected[c] += scale * row[c];
        model.add(pending_sums, keys[i], &grads[bag * dim], scale);
      }
      expect_row(out, bag, expected, 1 + std::sqrt(length));
    }
  }

  void step() {
    if (random.below(2) == 0) pending.coalesce();
    table.apply(std::exchange(pending, {}));
    model.step(std::exchange(pending_sums, {}));
  }

  const std::size_t dim = GetParam();
  // With this eps, a sum that cancels to nearly zero does not turn rounding into a whole step.
  const AdamW adamw{
      .lr = 0.01, .beta2 = 0.9, .eps = 0.01, .amsgrad = dim % 2 == 1, .maximize = dim % 3 == 1};
  Random random{dim};
  Table table{dim, {.optimizer = adamw, .init = Constant{first_value}}};
  Model model{dim, adamw};
  Gradient pending;
  Sums pending_sums;
};

TEST_P(ModelTest, RandomCallsMatch) {
  using Limits = std::numeric_limits<Key>;
  Keys universe = random.keys(4000);
  universe.insert(universe.begin(), {0, -1, -2, -3, -4, Limits::min(), Limits::max()});
  for (int call = 0; call < 120 && !HasFailure(); ++call) {
    const Keys keys = random.pick(universe, random.below(std::size_t{1} << random.below(13)));
    const bool insert = random.below(2) == 0;
    switch (random.below(6)) {
      case 0:
        check_lookup(keys, insert);
        break;
      case 1:
        assign(keys);
        break;
      case 2:
        apply(keys);
        break;
      case 3:
        step();
        break;
      default:
        pool(keys, insert);
    }
    ASSERT_EQ(table.size(), model.size()) << "after call " << call;
  }
  check_lookup(universe, false);
}

INSTANTIATE_TEST_SUITE_P(Dims, ModelTest,
                         testing::Values(1, 2, 3, 4, 7, 8, 13, 16, 31, 32, 64, 100, 128, 255, 258));

}  // namespace
}  // namespace keyrow::test
