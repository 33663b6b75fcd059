#include "model.h"

#include <cmath>
#include <set>

#include "../lfu.h"
#include "runtime/error.h"

namespace keyrow::test {
namespace {

void evict(std::map<Key, Entry>& entries, std::optional<std::size_t> limit, const auto& rank) {
  if (!limit || entries.size() <= *limit) return;
  std::vector<std::tuple<decltype(rank(Entry{})), std::uint64_t, Key>> order;
  order.reserve(entries.size());
  for (const auto& [key, entry] : entries) order.emplace_back(rank(entry), entry.last_use, key);
  std::ranges::sort(order);
  for (std::size_t i = 0; entries.size() > *limit; ++i) entries.erase(std::get<2>(order[i]));
}

void require_equal(const char* what, Key key, auto actual, auto expected) {
  if (actual != expected) {
    fail<std::runtime_error>("{} of key {} is {}, and not {}", what, key, actual, expected);
  }
}

// The entries in the order of `keys`.
auto matching(auto& entries, const Buffer<Key>& keys, const BasicUsage<Buffer>& usage) {
  require_equal("the count", 0, keys.size(), entries.size());
  std::vector<decltype(&entries.at(0))> found;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    require_equal("the presence", keys[i], true, entries.contains(keys[i]));
    found.push_back(&entries.at(keys[i]));
    require_equal("the counter", keys[i], usage.counters[i], found[i]->counter);
    require_equal("the last use", keys[i], usage.last_use[i], found[i]->last_use);
    require_equal("the filter flag", keys[i], usage.filter_flags[i] != 0, found[i]->filtered);
  }
  auto sorted = found;
  std::ranges::sort(sorted);
  require_equal("a repeat", 0, std::ranges::adjacent_find(sorted) != sorted.end(), false);
  return found;
}

double spacing(Dtype dtype) {
  return dtype == Dtype::bfloat16 ? 0x1p-7 : dtype == Dtype::float16 ? 0x1p-10 : 1e-5;
}

void take_over(const char* what, Key key, const float* actual, Doubles& expected, double relative,
               double magnitude) {
  for (double& number : expected) {
    const double error = magnitude != 0 ? (relative * std::abs(number)) + (2e-6 * magnitude) : 0;
    if (!(std::abs(*actual - number) <= error)) require_equal(what, key, double{*actual}, number);
    number = *actual++;
  }
}

}  // namespace

Model::Model(std::size_t width, const TableOptions& given) : dim(width), options(given) {
  reseed(given.seed);
}

void Model::reseed(std::uint64_t seed) {
  options.seed = seed;
  first_values_ = Table(dim, {.init = options.init, .seed = seed, .dtype = options.dtype});
}

Doubles Model::first_values(Key key) {
  std::vector<float> first(dim);
  first_values_.lookup({&key, 1}, first);
  return {first.begin(), first.end()};
}

bool Model::fits(std::span<const Key> keys) const {
  if (!options.max_rows) return true;
  std::set<Key> distinct(keys.begin(), keys.end());
  if (options.padding_key) distinct.erase(*options.padding_key);
  return distinct.size() <= *options.max_rows;
}

Doubles Model::read(Key key) const {
  if (rows.contains(key)) return rows.at(key).values;
  const bool padding = key == options.padding_key;
  if (!padding && options.default_key && rows.contains(*options.default_key)) {
    return rows.at(*options.default_key).values;
  }
  Doubles row(dim, padding ? 0 : options.default_value);
  return row;
}

void Model::insert(std::span<const Key> keys,
                   std::optional<std::span<const std::uint32_t>> counts) {
  const std::uint64_t half_life =
      options.eviction == Eviction::lfu
          ? lfu_half_life(options.max_rows.value_or(0), keys_seen, clock)
          : 0;
  ++clock;
  keys_seen += keys.size();
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (keys[i] == options.padding_key) continue;
    Entry& entry = (rows.contains(keys[i]) ? rows : waiting)[keys[i]];
    if (counts) entry.counter += counts->empty() ? 1 : (*counts)[i];
    entry.last_use = clock;
  }
  for (const Key key : keys) {
    if (!waiting.contains(key) || (counts && waiting[key].counter < options.admit_after)) continue;
    Entry& entry = rows.insert(waiting.extract(key)).position->second;
    entry.values = first_values(key);
    entry.state.resize(state_size(options.optimizer.value(), dim));
  }
  evict(rows, options.max_rows, [&](const Entry& entry) {
    return std::pair(entry.last_use == clock, lfu_score(entry.counter, entry.last_use, half_life));
  });
  evict(waiting, options.max_waiting, [](const Entry&) { return 0; });
}

std::size_t Model::erase(const std::function<bool(Key, const Entry&)>& doomed) {
  const auto goes = [&](const auto& item) { return doomed(item.first, item.second); };
  std::erase_if(waiting, goes);
  return std::erase_if(rows, goes);
}

void Model::add_gradient(Doubles Entry::* sum, Key key, const Doubles& gradient) {
  if (!rows.contains(key)) return;
  Doubles& total = rows[key].*sum;
  total.resize(dim + 1);  // The last is the largest that a partial sum can be.
  for (std::size_t c = 0; c < dim; ++c) total[c] += gradient[c];
  total[dim] += std::abs(std::ranges::max(gradient, {}, [](double g) { return std::abs(g); }));
}

void Model::step(Doubles Entry::* sum) {
  ++step_count;
  for (auto& [key, entry] : rows) {
    Doubles gradient = std::exchange(entry.*sum, {});
    if (gradient.empty()) continue;
    entry.magnitude = 1 + gradient[dim];
    for (const Doubles* numbers : {&entry.values, &entry.state}) {
      for (const double x : *numbers) entry.magnitude = std::max(entry.magnitude, std::abs(x));
    }
    gradient.pop_back();
    step_row(options.optimizer.value(), static_cast<double>(step_count), gradient, entry.values,
             entry.state);
  }
}

void Model::reset_optimizer(const Optimizer& optimizer) {
  options.optimizer = optimizer;
  for (auto& [key, entry] : rows) entry.state.assign(state_size(optimizer, dim), 0);
}

void Model::compare(const Table& table) {
  const Rows all = table.export_rows();
  const std::size_t width = state_size(options.optimizer.value(), dim);
  require_equal("the size", 0, table.size(), rows.size());
  require_equal("the clock", 0, all.clock, clock);
  require_equal("the step count", 0, all.step_count, step_count);
  require_equal("the state's size", 0, all.state.size(), rows.size() * width);
  matching(waiting, all.waiting_keys, all.waiting);
  const auto entries = matching(rows, all.keys, all.usage);
  // FTRL's z has a difference of two roots over lr, and so has their rounding over lr.
  const auto* const ftrl = std::get_if<Ftrl>(&options.optimizer.value());
  const double growth = ftrl != nullptr ? 0.1 / ftrl->lr : 1;
  for (std::size_t i = 0; i < entries.size(); ++i) {
    Entry& entry = *entries[i];
    const double magnitude = std::exchange(entry.magnitude, 0);
    require_equal("the export mark", all.keys[i], all.usage.exported[i] != 0, entry.exported);
    take_over("a value", all.keys[i], &all.values[i * dim], entry.values, spacing(options.dtype),
              magnitude);
    // A square is stored as its root, which doubles its error.
    take_over("the state", all.keys[i], all.state.data() + (i * width), entry.state,
              2.1 * spacing(options.state_dtype), magnitude * growth);
  }
}

void Model::compare_replica(const Table& replica) const {
  const Rows all = replica.export_rows();
  const auto entries = matching(rows, all.keys, all.usage);
  for (std::size_t i = 0; i < entries.size(); ++i) {
    Doubles values = entries[i]->values;
    take_over("a replica's value", all.keys[i], &all.values[i * dim], values, 0, 0);
  }
}

}  // namespace keyrow::test
