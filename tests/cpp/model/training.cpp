// The calls of a training loop.
#include <cmath>

#include "episode.h"
#include "runtime/error.h"

namespace keyrow::test {
namespace {

void expect_row(const Doubles& actual, const Doubles& expected, double error) {
  for (std::size_t c = 0; c < expected.size(); ++c) {
    if (std::abs(actual[c] - expected[c]) <= error) continue;
    fail<std::runtime_error>("column {} is {}, and not {}", c, actual[c], expected[c]);
  }
}

// What each row of a bag adds to each column of the result, as a factor.
std::vector<Doubles> shares_of(const std::vector<Doubles>& rows, const Doubles& weights,
                               Pooling mode, std::size_t dim) {
  const double divisor = mode == Pooling::mean ? static_cast<double>(rows.size()) : 1;
  std::vector<Doubles> shares;
  for (const double weight : weights) {
    shares.emplace_back(dim, mode == Pooling::max ? 0 : weight / divisor);
  }
  for (std::size_t c = 0; mode == Pooling::max && !rows.empty() && c < dim; ++c) {
    const auto winner =
        std::ranges::max_element(rows, {}, [&](const Doubles& row) { return row[c]; });
    shares[winner - rows.begin()][c] = 1;
  }
  return shares;
}

}  // namespace

void Episode::keep_gradient(const Probe& probe, const Floats& grads) {
  attempt([&] { pending_ += table_.backward(probe, grads); });
}

void Episode::drop_gradient() {
  pending_ = {};
  for (auto& [key, entry] : model_.rows) entry.pending.clear();
}

void Episode::lookup() {
  const Keys keys = some_keys();
  std::vector<std::uint32_t> counts(random_.one_in(4) ? keys.size() : 0);
  for (std::uint32_t& count : counts) count = 1 + random_.below(3);
  Probe probe;
  const LookupOptions options{.insert = !random_.one_in(4), .probe = &probe, .occurrences = counts};
  Floats out(keys.size() * dim_, NAN);
  if (!attempt_insertion(keys, options.insert, [&] { table_.lookup(keys, out, options); })) return;
  if (options.insert) model_.insert(keys, counts);
  for (std::size_t i = 0; i < keys.size(); ++i)
    expect_row(row_of(out, i, dim_), model_.read(keys[i]), 0);

  if (random_.one_in(2)) return;
  const Floats grads = some_floats(out.size());
  keep_gradient(probe, grads);
  for (std::size_t i = 0; i < keys.size(); ++i)
    model_.add_gradient(&Entry::pending, keys[i], row_of(grads, i, dim_));
}

void Episode::pool() {
  const Keys keys = some_keys();
  const auto offsets = random_.offsets(1 + random_.below(2 + (keys.size() / 4)), keys.size());
  const std::size_t bags = offsets.size() - 1;
  const Floats weights = some_floats(keys.size());
  const Floats grads = some_floats(bags * dim_);
  Probe probe;
  PoolOptions options{.mode = static_cast<Pooling>(random_.below(3)),
                      .insert = !random_.one_in(4),
                      .probe = &probe,
                      .starts_only = random_.one_in(2)};
  if (options.mode == Pooling::sum && random_.one_in(2)) options.weights = weights;
  const std::span given(offsets.data(), options.starts_only ? bags : bags + 1);
  Floats out(bags * dim_, NAN);
  if (!attempt_insertion(keys, options.insert, [&] { table_.pool(keys, given, out, options); })) {
    return;
  }
  if (options.insert) model_.insert(keys, std::span<const std::uint32_t>());
  keep_gradient(probe, grads);
  Floats weight_grads(keys.size());
  if (options.weights) attempt([&] { table_.backward_weights(probe, grads, weight_grads); });

  for (std::size_t bag = 0; bag < bags; ++bag) {
    std::vector<std::size_t> members;
    std::vector<Doubles> rows;
    Doubles factors;
    for (auto i = offsets[bag]; i < offsets[bag + 1]; ++i) {
      if (keys[i] == model_.options.padding_key) continue;
      members.push_back(i);
      rows.push_back(model_.read(keys[i]));
      factors.push_back(options.weights ? weights[i] : 1);
    }
    const auto shares = shares_of(rows, factors, options.mode, dim_);
    Doubles expected(dim_);
    double magnitude = 0;
    for (std::size_t m = 0; m < members.size(); ++m) {
      Doubles gradient = row_of(grads, bag, dim_);
      double dot = 0;
      for (std::size_t c = 0; c < dim_; ++c) {
        expected[c] += shares[m][c] * rows[m][c];
        magnitude += std::abs(rows[m][c]);
        dot += gradient[c] * rows[m][c];
        gradient[c] *= shares[m][c];
      }
      model_.add_gradient(&Entry::pending, keys[members[m]], gradient);
      if (options.weights) expect_row({weight_grads[members[m]]}, {dot}, 1e-6 * magnitude);
    }
    expect_row(row_of(out, bag, dim_), expected, 1e-6 * magnitude);
  }
}

void Episode::apply() {
  const Keys keys = some_keys();
  const Floats grads = some_floats(keys.size() * dim_);
  attempt([&] { table_.apply(keys, grads); });
  for (std::size_t i = 0; i < keys.size(); ++i)
    model_.add_gradient(&Entry::now, keys[i], row_of(grads, i, dim_));
  model_.step(&Entry::now);
}

void Episode::step() {
  if (random_.one_in(2)) attempt([&] { pending_.coalesce(); });
  attempt([&] { table_.apply(pending_); });
  pending_ = {};
  model_.step(&Entry::pending);
}

void Episode::change_optimizer() {
  Optimizer optimizer = model_.options.optimizer.value();
  std::visit([&](auto& settings) { settings.lr = random_.one_of({0.01, 0.05}); }, optimizer);
  attempt([&] { table_.set_optimizer(optimizer); });
  model_.options.optimizer = optimizer;
}

}  // namespace keyrow::test
