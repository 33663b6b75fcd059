// The calls that edit a table's contents, or move them out and in.
#include <set>

#include "episode.h"
#include "runtime/error.h"

namespace keyrow::test {
namespace {

void expect(bool holds, const char* what) {
  if (!holds) fail<std::runtime_error>("{} is wrong", what);
}

// Squares that each dtype holds, and whose roots it holds too.
Floats squares(Floats numbers) {
  for (float& number : numbers) number *= number;
  return numbers;
}

}  // namespace

void Episode::contains() {
  const Keys keys = some_keys();
  Buffer<bool> out(keys.size());
  attempt([&] { table_.contains(keys, out); });
  for (std::size_t i = 0; i < keys.size(); ++i)
    expect(out[i] == model_.rows.contains(keys[i]), "a key's presence");
}

void Episode::assign() {
  const Keys keys = some_keys();
  const Floats values = some_floats(keys.size() * dim_);
  if (!attempt_insertion(keys, true, [&] { table_.assign(keys, values); })) return;
  model_.insert(keys, std::nullopt);
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (model_.rows.contains(keys[i])) model_.rows[keys[i]].values = row_of(values, i, dim_);
  }
}

void Episode::restore() {
  Keys keys = some_keys();
  std::erase(keys, model_.options.padding_key);
  const auto maybe = [&] { return random_.one_in(2) ? keys.size() : 0; };
  const std::size_t width = state_size(model_.options.optimizer.value(), dim_);
  const Floats values = some_floats(keys.size() * dim_);
  const Floats state = squares(some_floats(maybe() * width));
  std::vector<std::uint64_t> counters(maybe());
  for (std::uint64_t& counter : counters) counter = random_.below(20);
  std::vector<std::uint8_t> flags(maybe());
  for (std::uint8_t& flag : flags) flag = random_.below(2);
  const RowsView rows{keys, values, state, random_.below(50), {counters, {}, flags, flags}};
  if (!attempt_insertion(keys, true, [&] { table_.restore(rows); })) return;

  model_.insert(keys, std::nullopt);
  if (!state.empty()) model_.step_count = std::max(model_.step_count, rows.step_count);
  for (std::size_t i = 0; i < keys.size(); ++i) {
    Entry& entry = model_.rows.at(keys[i]);
    entry.values = row_of(values, i, dim_);
    if (!state.empty()) entry.state = row_of(state, i, width);
    if (!counters.empty()) entry.counter = counters[i];
    if (!flags.empty()) entry.filtered = flags[i] != 0;
    entry.exported = flags.empty() || flags[i] != 0;
  }
}

void Episode::erase() {
  const Keys keys = some_keys();
  const std::set<Key> doomed(keys.begin(), keys.end());
  std::size_t erased = 0;
  attempt([&] { erased = table_.erase(keys); });
  expect(erased == model_.erase([&](Key key, const Entry&) { return doomed.contains(key); }),
         "the number erased");
}

void Episode::expire() {
  const std::uint64_t calls = random_.below(30);
  std::size_t erased = 0;
  attempt([&] { erased = table_.expire(calls); });
  expect(erased == model_.erase([&](Key, const Entry& entry) {
    return model_.clock - entry.last_use >= calls;
  }),
         "the number expired");
}

void Episode::export_fresh() {
  Rows rows;
  attempt([&] { rows = table_.export_rows(Which::fresh); });
  Keys expected;
  for (auto& [key, entry] : model_.rows) {
    if (!std::exchange(entry.exported, true)) expected.push_back(key);
  }
  std::ranges::sort(rows.keys);
  expect(std::ranges::equal(rows.keys, expected), "the list of fresh keys");
}

void Episode::reset_optimizer() {
  const Optimizer optimizer = some_optimizer();
  const std::uint64_t step_count = random_.below(3);
  const Keys keys = some_keys();
  const std::size_t width = state_size(optimizer, dim_);
  const Floats state = squares(some_floats(keys.size() * width));
  if (!attempt_insertion(keys, true,
                         [&] { table_.reset_optimizer(optimizer, step_count, keys, state); })) {
    return;
  }
  const auto absent = [&](Key key) {
    return !model_.rows.contains(key) && key != model_.options.padding_key;
  };
  if (std::ranges::any_of(keys, absent)) model_.insert(keys, std::nullopt);
  model_.reset_optimizer(optimizer);
  model_.step_count = step_count;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (model_.rows.contains(keys[i])) model_.rows[keys[i]].state = row_of(state, i, width);
  }
}

// With some of the table's own rows, under new values.
void Episode::replace() {
  const Rows all = table_.export_rows();
  const std::size_t count = random_.below(all.keys.size() + 1);
  const Floats values = some_floats(count * dim_);
  RowsView rows = all.view();
  rows.keys = rows.keys.first(count);
  rows.values = values;
  rows.usage = {.counters = rows.usage.counters.first(count),
                .last_use = rows.usage.last_use.first(count),
                .filter_flags = rows.usage.filter_flags.first(count),
                .exported = rows.usage.exported.first(count)};
  const std::uint64_t seed = random_.below(1000);
  attempt([&] { table_.replace(rows, seed); });
  drop_gradient();
  model_.reseed(seed);
  for (std::size_t i = 0; i < count; ++i)
    model_.rows.at(all.keys[i]).values = row_of(values, i, dim_);
  for (std::size_t i = count; i < all.keys.size(); ++i) model_.rows.erase(all.keys[i]);
}

void Episode::save() {
  const auto base = folder_.path() / "base";
  attempt([&] { table_.save(base); });
  for (std::size_t i = 1; i < chain_.size(); ++i) std::filesystem::remove(chain_[i]);
  chain_ = {base};
  attempt([&] { replica_ = Table::load(base, loading(true)); });
  model_.compare_replica(replica_);
}

void Episode::save_delta() {
  if (chain_.empty()) return save();
  const auto delta = folder_.path() / std::to_string(chain_.size());
  attempt([&] { table_.save_delta(delta); });
  chain_.push_back(delta);
  attempt([&] { replica_.load_delta(delta); });
  model_.compare_replica(replica_);
}

void Episode::reload() {
  save_delta();
  Table loaded(1);
  attempt([&] { loaded = Table::load(chain_[0], loading(false)); });
  for (std::size_t i = 1; i < chain_.size(); ++i) attempt([&] { loaded.load_delta(chain_[i]); });
  table_ = std::move(loaded);
  drop_gradient();
  for (auto& [key, entry] : model_.rows) entry.exported = false;
}

void Episode::prefetch() {
  const Keys keys = some_keys();
  attempt([&] { table_.prefetch(keys); });
}

void Episode::reinitialize() {
  const std::uint64_t seed = random_.below(1000);
  attempt([&] { table_.reinitialize(model_.options.init, seed); });
  model_.reseed(seed);
  for (auto& [key, entry] : model_.rows) entry.values = model_.first_values(key);
}

void Episode::copy() {
  Table other(1);
  attempt([&] { other = table_.copy(); });
  table_ = std::move(other);
  drop_gradient();
  for (const auto& file : std::exchange(chain_, {})) std::filesystem::remove(file);
}

}  // namespace keyrow::test
