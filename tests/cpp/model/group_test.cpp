// Calls on a group of mixed tables, against twins that take the single-table calls which the model
// checks.
#include <ranges>

#include "../helpers.h"
#include "keyrow/collection.h"
#include "keyrow/runtime.h"
#include "refusal.h"

namespace keyrow::test {
namespace {

// All that a table holds, in the order of its slots, which is that of its files.
std::vector<std::byte> image_of(const Table& table) {
  const Rows rows = table.export_rows();
  std::vector<std::byte> image;
  const auto add = [&](const auto&... arrays) {
    (image.append_range(std::as_bytes(std::span(arrays))), ...);
  };
  add(rows.keys, rows.values, rows.state, rows.usage.counters, rows.usage.last_use,
      rows.waiting_keys, rows.waiting.counters, std::array{rows.clock, rows.step_count});
  return image;
}

// A table, its twin, and one step's batch for both.
struct Member {
  Member(Random& random, std::size_t most_keys, std::size_t first_column)
      : dim(random.one_of<std::size_t>({1, 4, 7, 16, 40})),
        column(first_column),
        ids(random.keys(4 * most_keys)),
        mode(random.one_of<std::optional<Pooling>>(
            {std::nullopt, Pooling::sum, Pooling::mean, Pooling::max})),
        optimizer(random.one_of<Optimizer>({AdamW{}, SGD{}, RowwiseAdagrad{}, Ftrl{}})),
        table(dim, options(random, most_keys)),
        twin(dim, table.options()) {}

  TableOptions options(Random& random, std::size_t most_keys) const {
    const auto maybe = [&]<class T>(T value) {
      return random.one_in(2) ? std::optional(value) : std::nullopt;
    };
    return {.seed = random.below(100),
            .dtype = random.one_of({Dtype::float32, Dtype::float16, Dtype::bfloat16}),
            .max_rows = maybe(most_keys),
            .eviction = random.one_of({Eviction::lru, Eviction::lfu}),
            .admit_after = random.one_of<std::uint64_t>({1, 1, 2}),
            .padding_key = maybe(ids[0]),
            .default_key = maybe(ids[1])};
  }

  std::size_t dim;
  std::size_t column;  // In the group's one output.
  Keys ids;
  std::optional<Pooling> mode;
  Optimizer optimizer;
  Table table;
  Table twin;

  Keys keys;
  std::vector<std::int64_t> offsets;
  Feature feature;
  Probe probe;
  Grads grads;
};

class Mixed {
 public:
  Mixed(std::uint64_t seed, std::size_t tables, std::size_t samples)
      : random_(seed), samples_(samples) {
    members.reserve(tables);
    while (members.size() < tables)
      width_ += members.emplace_back(random_, 3 * samples, width_).dim;
  }

  void draw() {
    out_.assign(samples_ * width_, -1);
    grads_ = random_.floats(out_.size());
    queries.clear();
    backwards.clear();
    for (Member& each : members) {
      each.keys = random_.pick(each.ids, each.mode ? random_.below(3 * samples_) : samples_);
      each.offsets = random_.offsets(samples_, each.keys.size());
      each.feature = {.keys = each.keys, .out = {&out_[each.column], samples_, width_}};
      if (each.mode) each.feature.offsets = each.offsets;
      each.grads = {&grads_[each.column], samples_, width_};
      queries.push_back({&each.table, {&each.feature, 1}, each.mode, true, &each.probe});
      backwards.push_back({&each.table, &each.probe, {&each.grads, 1}});
    }
  }

  std::vector<Update> updates(const std::vector<std::optional<Gradient>>& gradients) {
    std::vector<Update> all;
    for (auto&& [each, gradient] : std::views::zip(members, gradients)) {
      all.push_back({&each.table, each.optimizer, gradient.value()});
    }
    return all;
  }

  // Also checks the group's output.
  void step_twins() {
    for (Member& each : members) {
      Floats rows(samples_ * each.dim);
      Probe probe;
      if (each.mode) {
        each.twin.pool(each.keys, each.offsets, rows, {.mode = *each.mode, .probe = &probe});
      } else {
        each.twin.lookup(each.keys, rows, {.probe = &probe});
      }
      EXPECT_TRUE(rows == columns(out_, each));
      each.twin.set_optimizer(each.optimizer);
      each.twin.apply(each.twin.backward(probe, columns(grads_, each)));
    }
  }

  [[nodiscard]] auto images(Table Member::* which = &Member::table) const {
    std::vector<std::vector<std::byte>> all;
    all.reserve(members.size());
    for (const Member& each : members) all.push_back(image_of(each.*which));
    return all;
  }

  std::vector<Member> members;
  std::vector<Query> queries;
  std::vector<Backward> backwards;

 private:
  [[nodiscard]] Floats columns(const Floats& wide, const Member& each) const {
    Floats own;
    for (std::size_t row = 0; row < samples_; ++row) {
      own.append_range(std::span(wide).subspan((row * width_) + each.column, each.dim));
    }
    return own;
  }

  Random random_;
  std::size_t samples_;
  std::size_t width_ = 0;
  Floats out_;
  Floats grads_;
};

// The twins stay on one thread.
void train_beside_twins(Mixed group, int threads, int steps) {
  for (int step = 0; step < steps; ++step) {
    group.draw();
    set_num_threads(threads);
    forward(group.queries);
    keyrow::apply(group.updates(backward(group.backwards)));
    set_num_threads(1);
    group.step_twins();
  }
  set_num_threads(0);
  EXPECT_TRUE(group.images() == group.images(&Member::twin)) << threads << " threads";
}

TEST(Group, ManySmallTablesEqualTheirTwins) { train_beside_twins({0, 60, 100}, 3, 8); }

TEST(Group, LargeBatchesGiveTheSameSlotsAndBitsOnAnyThreads) {
  for (const int threads : {2, 5, 24})
    train_beside_twins({static_cast<std::uint64_t>(threads), 3, 15'000}, threads, 6);
}

TEST(Group, ACallThatRunsOutOfMemoryChangesNoTable) {
  Mixed group(1, 8, 60);
  std::size_t refusals = 0;
  const auto starve = [&](const auto& call) {
    const auto before = group.images();
    for (std::size_t allowed = 0;; ++allowed, ++refusals) {
      try {
        const Refusal refusal(allowed);
        return call();
      } catch (const std::bad_alloc&) {
        EXPECT_TRUE(group.images() == before) << "after " << allowed << " allocations";
      }
    }
  };
  for (int step = 0; step < 6; ++step) {
    group.draw();
    starve([&] { forward(group.queries); });
    const auto updates = group.updates(starve([&] { return backward(group.backwards); }));
    starve([&] { keyrow::apply(updates); });
    group.step_twins();
  }
  EXPECT_GT(refusals, 100);
  EXPECT_TRUE(group.images() == group.images(&Member::twin));
}

TEST(Group, BadInputForTheLastTableChangesNone) {
  Mixed group(2, 5, 50);
  Member& last = group.members.back();
  last.mode = Pooling::sum;
  last.optimizer = AdamW{};
  group.draw();
  forward(group.queries);
  auto updates = group.updates(backward(group.backwards));
  keyrow::apply(updates);
  const auto before = group.images();

  updates.back().optimizer = SGD{};
  EXPECT_THROW(keyrow::apply(updates), std::invalid_argument);
  updates.back() = {&last.table, last.optimizer, updates[0].gradient};
  EXPECT_THROW(keyrow::apply(updates), std::logic_error);
  group.draw();
  last.offsets[7] = -1;
  EXPECT_THROW(forward(group.queries), std::invalid_argument);
  group.queries.back() = group.queries[0];
  EXPECT_THROW(forward(group.queries), std::invalid_argument);
  EXPECT_TRUE(group.images() == before);
}

TEST(Group, ACopyTrainsOnAsItsOriginalDoes) {
  Mixed group(3, 12, 80);
  for (int step = 0; step < 8; ++step) {
    for (Member& each : group.members) {
      if (step == 4) each.table = each.table.copy();
    }
    group.draw();
    forward(group.queries);
    keyrow::apply(group.updates(backward(group.backwards)));
    group.step_twins();
  }
  for (Member& each : group.members) {
    EXPECT_EQ(each.table.size(), each.twin.size());
    EXPECT_TRUE(lookup(each.table, each.ids, false) == lookup(each.twin, each.ids, false));
  }
}

}  // namespace
}  // namespace keyrow::test
