// What only the emulator can show: waits, allocations, streams and running out of memory.
#include "gpu.h"
#include "threads.h"
#include "twins.h"

namespace keyrow::test {
namespace {

class Training {
 public:
  explicit Training(TableOptions options)
      : table(8, (options.optimizer = RowwiseAdagrad{}, on_gpu(options))) {}

  // With `clips`, it takes the gradient's rows as clipping does.
  void step(bool pooled, bool clips = false) {
    Probe probe;
    const auto rows = out_.span.first(pooled ? 8 * 8 : 300 * 8);
    const auto keys = keys_.span.subspan(steps_++ % 10 * 100, 300);
    pooled ? table.pool(keys, offsets_.span, rows, {.probe = &probe})
           : table.lookup(keys, rows, {.probe = &probe});
    Gradient gradient = table.backward(probe, rows);
    if (clips) gradient.padded_values();
    table.apply(gradient);
  }

  Table table;

 private:
  Random random_{0};
  OnGpu<Key> keys_{random_.pick(random_.keys(2000), 1200)};
  OnGpu<std::int64_t> offsets_{random_.offsets(8, 300)};
  OnGpu<float> out_{Floats(std::size_t{300} * 8)};
  std::size_t steps_ = 0;
};

simt::Ledger cost_of(const auto& work) {
  const simt::Ledger before = simt::ledger();
  work();
  return {.allocations = simt::ledger().allocations - before.allocations,
          .waits = simt::ledger().waits - before.waits};
}

// The emulator runs nothing meanwhile, so the host is as far ahead as it can be.
TEST(Ledger, ASteadyStepNeitherWaitsNorAllocates) {
  for (const TableOptions& options : {TableOptions{.capacity = 10000},
                                      {.max_rows = 290},
                                      {.capacity = 10000, .cache_rows = 300},
                                      {.max_rows = 400, .admit_after = 2, .max_waiting = 100}}) {
    Training training(options);
    const auto steps = [&] {
      for (int i = 0; i < 12; ++i) training.step(i % 2 == 0, i % 3 == 0);
    };
    steps();
    const auto cost = cost_of(steps);
    EXPECT_EQ(cost.waits, 0);
    EXPECT_EQ(cost.allocations, 0);
  }
}

// It hands a block out again at once on the same stream, as PyTorch's does.
struct Recycler final : Allocator {
  std::shared_ptr<void> allocate(std::size_t bytes) override {
    auto found = std::ranges::find_if(blocks, [&](const auto& block) {
      return block.owner.use_count() == 1 && block.size == bytes;
    });
    if (found == blocks.end())
      found = blocks.insert(found, {cuda::driver().allocate(bytes), bytes});
    return found->owner;
  }
  void release_idle() override { ++releases; }

  std::vector<cuda::Array<std::byte>> blocks;
  std::size_t releases = 0;
};

TEST(Ledger, ScratchComesFromTheCallersAllocator) {
  Training own({.capacity = 10000});
  Training lent({.capacity = 10000});
  Recycler recycler;
  for (int i = 0; i < 3; ++i) own.step(true);
  const OnStream stream(gpu, stream_number(7), &recycler);
  const auto cost = cost_of([&] {
    for (int i = 0; i < 3; ++i) lent.step(true);
  });
  EXPECT_GT(cost.allocations, 0);
  EXPECT_EQ(cost.allocations, recycler.blocks.size());
  EXPECT_TRUE(same(own.table, lent.table));
  EXPECT_THROW(lent.table.reserve(max_table_rows), std::bad_alloc);
  EXPECT_GT(recycler.releases, 0);
}

TEST(Ledger, NeitherStreamsNorSchedulesChangeAResult) {
  const TableOptions options{.max_rows = 400, .admit_after = 2};
  Training plain(options);
  for (int i = 0; i < 8; ++i) plain.step(i % 3 == 0);
  const Everything expected(plain.table);

  simt::seed_schedules(99);
  Training hopping(options);
  for (int i = 0; i < 8; ++i) {
    const OnStream stream(gpu, stream_number(1 + (i % 3)));
    hopping.step(i % 3 == 0);
  }
  EXPECT_TRUE(same(expected, Everything(hopping.table)));
}

TEST(Ledger, WorkGoesToTheCallersStream) {
  Table table(1, on_gpu({.init = Constant{7}, .capacity = 10}));
  const OnGpu keys(Keys{1});
  const OnGpu out(Floats{0});
  const OnStream stream(gpu, stream_number(1));
  table.lookup(keys.span, out.span);
  const cuda::Call selected(gpu);
  const auto seen_on = [&](Stream other) {
    float value = 0;
    cuda::driver().copy(&value, out.span.data(), sizeof(value), other);
    return value;
  };
  EXPECT_EQ(seen_on(nullptr), 0);
  EXPECT_EQ(seen_on(stream_number(1)), 7);
}

TEST(Ledger, RunningOutOfMemoryAnywhereChangesNothing) {
  Random random(3);
  const TableOptions options{
      .optimizer = RowwiseAdagrad{}, .max_rows = 500, .admit_after = 2, .max_waiting = 50};
  Table tables[] = {Table(2, options), Table(2, on_gpu(options))};
  const Keys universe = random.keys(900);
  std::uintptr_t streams = 100;
  std::size_t failures = 0;
  for (int kind = 0; kind < 7; ++kind) {
    const Keys keys = random.pick(universe, 300 + (50 * kind));
    const Floats values = random.floats(keys.size() * 2);
    const auto call = [&](Table& table) {
      Floats out(2);
      if (kind == 0) lookup(table, keys);
      if (kind == 1) table.assign(keys, values);
      if (kind == 2) table.pool(keys, std::vector<std::int64_t>{0}, out, {.starts_only = true});
      if (kind == 3) table.apply(keys, values);
      if (kind == 4) table.erase(keys);
      if (kind == 5) table.reset_optimizer(AdamW{}, 0, keys, Floats(keys.size() * 4));
      if (kind == 6) table.replace(keys, values, 5);
    };
    for (std::size_t allowed = 0;; ++allowed, ++failures) {
      try {
        const OnStream uncached(gpu, stream_number(++streams));
        simt::ledger().allocations_left = allowed;
        call(tables[1]);
        break;
      } catch (const std::bad_alloc&) {
        simt::ledger().allocations_left = simt::Ledger{}.allocations_left;
        ASSERT_TRUE(same(tables[0], tables[1], 1e-6F)) << "kind " << kind << " after " << allowed;
      }
    }
    simt::ledger().allocations_left = simt::Ledger{}.allocations_left;
    call(tables[0]);
    ASSERT_TRUE(same(tables[0], tables[1], 1e-6F)) << "kind " << kind;
  }
  EXPECT_GT(failures, 50);
}

TEST(Ledger, RefusesOtherGpus) {
  Table table(1, {.device = {1}});
  Floats out(1);
  EXPECT_THROW(table.lookup(OnGpu(Keys{1}).span, out), std::invalid_argument);
  EXPECT_EQ(table.size(), 0);
  EXPECT_THROW(Table(1, {.device = {2}}), std::invalid_argument);
  EXPECT_THROW(Table(1, on_gpu({.capacity = max_table_rows})), std::bad_alloc);
}

}  // namespace
}  // namespace keyrow::test
