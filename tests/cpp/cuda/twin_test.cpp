// Random calls on a GPU's table and on the CPU's give the same results, most to the bit.
#include <filesystem>
#include <limits>

#include "../scratch_folder.h"
#include "twins.h"

namespace keyrow::test {
namespace {

constexpr Key padding = 77;

struct Setting {
  std::size_t dim;
  TableOptions options;
  float tolerance = 0;
};

class Twins : public testing::TestWithParam<Setting> {
 protected:
  Twins() {
    universe.insert(universe.begin() + 3, {0, -1, 1, padding, std::numeric_limits<Key>::min(),
                                           std::numeric_limits<Key>::max()});
    for (Key key = 100; key < 160; ++key) universe.push_back(key);
  }

  // It fits the smallest max_rows below.
  Keys batch() { return random.pick(universe, random.below(61)); }

  // Leaves a gradient pending on each side.
  void forward_and_backward() {
    const Keys keys = batch();
    const bool pooled = random.below(3) != 0;
    auto offsets = random.offsets(1 + random.below(9), keys.size());
    const Floats weights = random.floats(keys.size());
    const Floats grads = random.floats((pooled ? offsets.size() - 1 : keys.size()) * dim);
    PoolOptions options{.mode = static_cast<Pooling>(random.below(3)),
                        .insert = random.below(4) != 0,
                        .starts_only = random.below(2) == 0};
    if (options.starts_only) offsets.pop_back();
    const bool weighted = pooled && options.mode == Pooling::sum && random.below(2) == 0;

    const auto run = [&](Table& table, Gradient& total, auto keys, auto offsets, auto weights,
                         auto grads, std::span<float> out, std::span<float> for_weights) {
      Probe probe;
      options.probe = &probe;
      if (weighted) options.weights = weights;
      pooled ? table.pool(keys, offsets, out, options)
             : table.lookup(keys, out, {.insert = options.insert, .probe = &probe});
      if (weighted) table.backward_weights(probe, grads, for_weights);
      total += table.backward(probe, grads);
    };
    Floats out(grads.size());
    Floats for_weights(keys.size());
    const OnGpu gpu_out(out);
    const OnGpu gpu_for_weights(for_weights);
    run(cpu, pending[0], std::span(keys), std::span(offsets), std::span(weights), std::span(grads),
        out, for_weights);
    run(twin, pending[1], OnGpu(keys).span, OnGpu(offsets).span, OnGpu(weights).span,
        OnGpu(grads).span, gpu_out.span, gpu_for_weights.span);
    EXPECT_TRUE(same(out, fetched(gpu_out.span), tolerance));
    EXPECT_TRUE(same(for_weights, fetched(gpu_for_weights.span), 1e-5F));
  }

  void step() {
    if (random.below(2) == 0) {
      const auto values = pending[0].values().values;
      Floats expected(values.begin(), values.end());
      Floats found = fetched(pending[1].values().values);
      std::ranges::sort(expected);
      std::ranges::sort(found);
      EXPECT_TRUE(same(expected, found, 1e-6F));
    }
    cpu.apply(std::exchange(pending[0], {}));
    twin.apply(std::exchange(pending[1], {}));
  }

  // Each side saves, and the other side's device loads.
  void save() {
    for (const int side : {0, 1}) {
      Table& table = side == 0 ? cpu : twin;
      if (replicas.size() == 2) {
        const auto path = folder / std::to_string(++files);
        table.save_delta(path);
        replicas[side].load_delta(path);
      } else {
        table.save(folder / "base");
        replicas.push_back(Table::load(folder / "base", {.device = side == 0 ? gpu : Device{}}));
      }
    }
    EXPECT_TRUE(same(replicas[0], replicas[1], tolerance));
    EXPECT_TRUE(same(Everything(cpu).numbers, Everything(replicas[0]).numbers));
  }

  // Calls with arrays in main memory.
  void edit(std::size_t which) {
    const Keys keys = batch();
    const Floats values = random.floats(keys.size() * dim);
    const auto calls = 6 + random.below(10);
    const Rows rows = cpu.export_rows();
    const auto run = [&](Table& table) -> std::size_t {
      if (which == 0) table.assign(keys, values);
      if (which == 1) table.apply(keys, values);
      if (which == 2) return table.erase(std::span(keys).first(keys.size() / 3));
      if (which == 3) return table.expire(calls);
      if (which == 4) return table.export_rows(Which::fresh).keys.size();
      if (which == 5) table.restore(rows.view());
      if (which == 6) table.replace(rows.view(), calls);
      if (which == 7) table.reset_optimizer(*table.options().optimizer, 3, rows.keys, rows.state);
      Buffer<bool> found(keys.size());
      table.contains(keys, found);
      return std::ranges::count(found, true);
    };
    EXPECT_EQ(run(cpu), run(twin));
    if (which == 6) pending[0] = pending[1] = {};
  }

  std::size_t dim = GetParam().dim;
  float tolerance = GetParam().tolerance;
  Table cpu{dim, GetParam().options};
  Table twin{dim, on_gpu(GetParam().options)};
  Gradient pending[2];
  std::vector<Table> replicas;
  std::size_t files = 0;
  ScratchFolder scratch;
  const std::filesystem::path& folder = scratch.path();
  Random random{dim + static_cast<std::uint64_t>(testing::UnitTest::GetInstance()->random_seed() *
                                                 (GTEST_FLAG_GET(shuffle) ? 1 : 0))};
  Keys universe = random.keys(200);
};

TEST_P(Twins, AgreeAfterEachCall) {
  for (int call = 0; call < 120 && !HasFailure(); ++call) {
    const std::size_t which = random.below(24);
    SCOPED_TRACE(testing::Message() << "call " << call << " of kind " << which);
    which < 8 ? edit(which) : which < 10 ? save() : which < 14 ? step() : forward_and_backward();
    ASSERT_TRUE(same(cpu, twin, tolerance));
  }
}

constexpr auto half = Dtype::float16;
constexpr auto brain = Dtype::bfloat16;

INSTANTIATE_TEST_SUITE_P(
    EachSetting, Twins,
    testing::Values(
        Setting{8, {.optimizer = AdamW{.lr = 0.1}}},
        Setting{3,
                {.optimizer = AdamW{.lr = 0.1, .amsgrad = true},
                 .dtype = half,
                 .state_dtype = half,
                 .max_rows = 60}},
        Setting{16,
                {.optimizer = AdamW{.maximize = true},
                 .dtype = brain,
                 .state_dtype = brain,
                 .admit_after = 3}},
        Setting{6,
                {.optimizer = SGD{.lr = 0.1},
                 .init = Uniform{-1, 1},
                 .dtype = half,
                 .rounding = Rounding::nearest,
                 .padding_key = padding,
                 .default_value = 0.5}},
        Setting{1,
                {.optimizer = SGD{.lr = 0.1, .momentum = 0.9, .nesterov = true},
                 .max_rows = 64,
                 .eviction = Eviction::lfu,
                 .default_key = 1}},
        Setting{12,
                {.optimizer = Adagrad{.weight_decay = 0.1},
                 .state_dtype = half,
                 .max_rows = 62,
                 .admit_after = 2,
                 .max_waiting = 20,
                 .padding_key = padding}},
        Setting{20, {.optimizer = RowwiseAdagrad{.weight_decay = 0.1}, .capacity = 1000}, 1e-6F},
        Setting{4,
                {.optimizer = Ftrl{.lr = 0.1, .l1 = 0.1, .l2 = 0.1},
                 .init = Constant{0.25},
                 .dtype = brain,
                 .max_rows = 61,
                 .eviction = Eviction::lfu,
                 .admit_after = 2,
                 .default_key = -1}},
        // Without spill, the CPU's twin is a plain table.
        Setting{132, {.optimizer = AdamW{.lr = 0.1}, .cache_rows = 70}},
        Setting{5,
                {.optimizer = Adagrad{},
                 .dtype = brain,
                 .max_rows = 90,
                 .default_key = 1,
                 .cache_rows = 30}}));

TEST(Gpu, SumsHotKeysAndLongBagsAsTheCpuDoes) {
  Random random(1);
  Keys keys = random.keys(300);
  for (const std::size_t repeats : {255, 256, 257, 512, 513, 3000})
    keys.insert(keys.end(), repeats, static_cast<Key>(repeats));
  const std::vector<std::int64_t> offsets{0, 1, 257, 257, 514, 1030, std::ssize(keys)};
  keys = random.pick(keys, keys.size());
  const Floats grads = random.floats(keys.size() * 6);
  const TableOptions options{.optimizer = SGD{.lr = 1}};
  Table tables[] = {Table(6, options), Table(6, on_gpu(options))};
  Floats pooled[2] = {Floats(36), Floats(36)};
  for (const int side : {0, 1}) {
    tables[side].pool(keys, offsets, pooled[side], {.mode = Pooling::mean});
    tables[side].apply(keys, grads);
  }
  EXPECT_TRUE(same(pooled[0], pooled[1]));
  EXPECT_TRUE(same(tables[0], tables[1]));
}

TEST(Gpu, EvictsAsTheCpuDoesFromALargeTable) {
  for (const Eviction policy : {Eviction::lru, Eviction::lfu}) {
    Random random(2);
    const TableOptions options{.max_rows = 17000, .eviction = policy};
    Table tables[] = {Table(1, options), Table(1, on_gpu(options))};
    Keys universe = random.keys(40000);
    for (Key key = -20000; key < 20000; ++key) universe.push_back(key);
    for (int call = 0; call < 6; ++call) {
      const Keys keys = random.pick(universe, 9000);
      EXPECT_TRUE(same(lookup(tables[0], keys), lookup(tables[1], keys)));
    }
    EXPECT_EQ(tables[1].size(), 17000);
    EXPECT_TRUE(same(tables[0], tables[1]));
  }
}

TEST(Gpu, KeepsItsRowsWhileALargeArrayGrows) {
  Random random(4);
  Table tables[] = {Table(1024, {}), Table(1024, on_gpu({}))};
  for (int call = 0; call < 4; ++call) {
    const Keys keys = random.keys(1000);
    const Floats values = random.floats(keys.size() * 1024);
    for (Table& table : tables) table.assign(keys, values);
  }
  EXPECT_TRUE(same(tables[0], tables[1]));
}

TEST(Gpu, KeepsWhatIsNotFinite) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  for (const Dtype dtype : {Dtype::float32, half, brain}) {
    const TableOptions options{
        .optimizer = AdamW{.amsgrad = true}, .dtype = dtype, .state_dtype = dtype};
    Table tables[] = {Table(4, options), Table(4, on_gpu(options))};
    for (Table& table : tables) {
      lookup(table, {5});
      table.apply(Keys{5}, Floats{std::bit_cast<float>(0x7FFFFFFF), infinity, -infinity, 1});
    }
    EXPECT_TRUE(std::isnan(lookup(tables[1], {5}, false)[0]));
    EXPECT_TRUE(same(tables[0], tables[1]));
  }
}

TEST(Gpu, RefusesAsTheCpuDoesAndChangesNothing) {
  Table tables[] = {Table(2, {.max_rows = 3}), Table(2, on_gpu({.max_rows = 3}))};
  const auto message = [](const auto& call) -> std::string {
    try {
      call();
    } catch (const std::invalid_argument& error) {
      return error.what();
    }
    ADD_FAILURE() << "nothing was refused";
    return {};
  };
  const Keys keys{1, 2, 3, 4};
  Floats out(4);
  using Offsets = std::vector<std::int64_t>;
  for (const Offsets& offsets : {Offsets{1, 2, 4},
                                 {0, 3, 2},
                                 {0, 5, 4},
                                 {0, 2, 3},
                                 {0, -1, 4},
                                 {0, 1L << 32, 4},
                                 {0, 2, 4}}) {
    EXPECT_EQ(message([&] { tables[0].pool(keys, offsets, out); }),
              message([&] { tables[1].pool(keys, OnGpu(offsets).span, out); }));
  }
  EXPECT_TRUE(same(tables[0], tables[1]));
}

}  // namespace
}  // namespace keyrow::test
