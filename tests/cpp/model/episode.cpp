// Chooses the options and the calls, and makes each call under the refusals that it must survive.
#include "episode.h"

#include <gtest/gtest.h>

#include <bit>
#include <limits>

#include "disk_fault.h"
#include "runtime/error.h"

namespace keyrow::test {
namespace {

Keys with_edges(Keys keys) {
  using Limits = std::numeric_limits<Key>;
  keys.insert(keys.begin(), {0, -1, Limits::min(), -2, -3, -4, Limits::max()});
  return keys;
}

auto files_in(const std::filesystem::path& folder) {
  std::map<std::filesystem::path, std::filesystem::file_time_type> files;
  for (const auto& file : std::filesystem::directory_iterator(folder))
    files[file] = file.last_write_time();
  return files;
}

}  // namespace

std::size_t run_episodes(std::size_t episodes, const Scale& scale, const Setting& setting) {
  const char* const factor = std::getenv("KEYROW_EPISODES");
  if (factor != nullptr) episodes *= std::stoul(factor);
  std::size_t refusals = 0;
  for (std::uint64_t seed = 0; seed < episodes && !testing::Test::HasFailure(); ++seed) {
    Episode episode(seed, scale, setting);
    for (std::size_t call = 0; call < scale.calls && !testing::Test::HasFailure(); ++call) {
      EXPECT_NO_THROW(episode.call()) << "seed " << seed << ", call " << call;
    }
    refusals += episode.refusals();
  }
  return refusals;
}

Episode::Episode(std::uint64_t seed, const Scale& scale, const Setting& setting)
    : random_(seed),
      setting_(setting),
      dim_(std::max<std::size_t>(random_.one_in(3) ? std::bit_floor(random_.below(scale.dim + 1))
                                                   : random_.below(scale.dim + 1),
                                 1)),
      universe_(with_edges(random_.keys(scale.keys / (1 + random_.below(3))))),
      model_(dim_, some_options()) {
  const TableOptions options = model_.options;
  table_ = Table(dim_, options);
  attempt([&] { table_ = Table(dim_, options); });
}

TableOptions Episode::some_options() {
  const auto some_dtype = [&] { return static_cast<Dtype>(random_.below(3)); };
  const auto some_count = [&] { return 1 + random_.below(universe_.size()); };
  TableOptions options{
      .optimizer = some_optimizer(),
      .init = random_.one_of<Initializer>({Normal{0, 1}, Uniform{-1, 2}, Constant{0.25}}),
      .seed = random_.below(1000),
      .capacity = random_.one_in(4) ? some_count() : 0,
      .dtype = some_dtype(),
      .state_dtype = some_dtype(),
      .rounding = random_.one_of({Rounding::stochastic, Rounding::nearest}),
      .eviction = random_.one_of({Eviction::lru, Eviction::lfu}),
      .admit_after = random_.one_of<std::uint64_t>({1, 1, 2, 4}),
      .default_value = random_.one_of({0.0, -1.5})};
  if (random_.one_in(2)) options.max_rows = some_count();
  if (options.max_rows || random_.one_in(2)) options.max_waiting = some_count();
  if (random_.one_in(2)) options.padding_key = universe_[random_.below(3)];
  if (random_.one_in(3)) options.default_key = universe_[3 + random_.below(4)];
  options.device = setting_.device;
  if (setting_.cached) options.cache_rows = 1 + ((some_count() - 1) >> random_.below(3));
  if (setting_.spills) options.spill = folder_.path();
  return options;
}

LoadOptions Episode::loading(bool read_only) const {
  const TableOptions& own = model_.options;
  return {read_only, nullptr, own.device, own.cache_rows, own.spill};
}

// With such an eps, a sum that cancels to nearly zero does not turn its rounding into a whole step.
Optimizer Episode::some_optimizer() {
  const double decay = random_.one_of({0.0, 0.05});
  const bool flag = random_.one_in(2);
  const bool maximize = random_.one_in(4);
  return random_.one_of<Optimizer>({
      AdamW{0.02, 0.8, 0.9, 0.05, decay, flag, maximize},
      SGD{0.02, 0, 0, decay, false, maximize},
      SGD{0.02, 0.8, flag ? 0 : 0.25, decay, flag, maximize},
      Adagrad{0.1, decay, decay, flag ? 0 : 0.5, 0.1, maximize},
      RowwiseAdagrad{0.1, decay, decay, flag ? 0 : 0.5, 0.1, maximize},
      Ftrl{0.1, decay, decay, 0.5, flag ? 0.25 : 1, maximize},
  });
}

Keys Episode::some_keys() {
  const std::size_t count = random_.below(1 + (universe_.size() >> random_.below(4)));
  if (!random_.one_in(4)) return random_.pick(universe_, count);
  const Key* const first =
      &universe_[random_.below(universe_.size() - count + 1) % universe_.size()];
  return {first, first + count};  // With no repeats.
}

// Each dtype holds these exactly.
Floats Episode::some_floats(std::size_t count) {
  Floats out(count);
  for (float& value : out) value = (static_cast<float>(random_.below(33)) / 8) - 2;
  return out;
}

void Episode::attempt(const std::function<void()>& call) {
  if (setting_.trouble == Trouble::none) return call();
  const auto before = files_in(folder_.path());
  for (std::size_t allowed = 0;; ++allowed, ++refusals_) {
    try {
      std::optional<Refusal> refusal;
      std::optional<DiskFault> fault;
      if (setting_.trouble == Trouble::memory) refusal.emplace(allowed);
      if (setting_.trouble == Trouble::disk) fault.emplace(allowed);
      return call();
    } catch (const std::bad_alloc&) {
      if (setting_.trouble != Trouble::memory) throw;
    } catch (const std::filesystem::filesystem_error& error) {
      if (error.code().value() != EIO && error.code().value() != ENOSPC) throw;
    }
    model_.compare(table_);
    if (files_in(folder_.path()) != before)
      fail<std::runtime_error>("a failed call changed a file");
  }
}

bool Episode::attempt_insertion(const Keys& keys, bool inserts, const std::function<void()>& call) {
  const bool fits = !inserts || model_.fits(keys);
  try {
    attempt(call);
    std::ignore = table_.size();  // A GPU reports the refusal of a training lookup only later.
  } catch (const std::invalid_argument&) {
    if (fits) throw;
    return false;
  }
  if (!fits) fail<std::runtime_error>("a batch larger than max_rows was taken");
  return true;
}

void Episode::call() {
  struct Choice {
    const char* name;
    void (Episode::*run)();
    std::size_t weight;
  };
  static constexpr Choice choices[] = {
      {"lookup", &Episode::lookup, 50},
      {"pool", &Episode::pool, 40},
      {"apply", &Episode::apply, 20},
      {"step", &Episode::step, 20},
      {"change_optimizer", &Episode::change_optimizer, 4},
      {"contains", &Episode::contains, 10},
      {"assign", &Episode::assign, 12},
      {"restore", &Episode::restore, 10},
      {"erase", &Episode::erase, 12},
      {"expire", &Episode::expire, 6},
      {"export_fresh", &Episode::export_fresh, 6},
      {"reset_optimizer", &Episode::reset_optimizer, 2},
      {"replace", &Episode::replace, 2},
      {"save", &Episode::save, 1},
      {"save_delta", &Episode::save_delta, 4},
      {"reload", &Episode::reload, 1},
      {"reinitialize", &Episode::reinitialize, 2},
      {"copy", &Episode::copy, 1},
  };
  std::size_t total = 0;
  for (const Choice& choice : choices) total += choice.weight;
  const Choice* choice = choices;
  for (std::size_t lot = random_.below(total); lot >= choice->weight;) lot -= choice++->weight;
  try {
    if (setting_.cached && random_.one_in(2)) prefetch();
    (this->*choice->run)();
    model_.compare(table_);
  } catch (const std::exception& error) {
    fail<std::runtime_error>("{}: {}", choice->name, error.what());
  }
}

}  // namespace keyrow::test
