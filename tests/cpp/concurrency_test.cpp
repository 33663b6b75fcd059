#include <atomic>
#include <thread>

#include "helpers.h"
#include "keyrow/runtime.h"

namespace keyrow::test {
namespace {

std::map<Key, Floats> train(int threads, std::size_t dim) {
  set_num_threads(threads);
  Random random(3);
  Table table(dim, {.optimizer = AdamW{.amsgrad = true}, .seed = 5});
  const Keys universe = random.keys(20'000);
  for (const Pooling mode : {Pooling::sum, Pooling::mean, Pooling::max}) {
    Keys keys = random.pick(universe, 60'000);
    for (std::size_t i = 0; i < keys.size(); i += 3) keys[i] = universe[0];
    Floats pooled(500 * dim);
    Probe probe;
    table.pool(keys, random.offsets(500, keys.size()), pooled, {.mode = mode, .probe = &probe});
    table.apply(table.backward(probe, pooled));
    table.apply(keys, random.floats(keys.size() * dim));
    keys.resize(20'000);
    table.assign(keys, random.floats(keys.size() * dim));
  }
  set_num_threads(0);
  return contents(table);
}

TEST(Threads, AnyCountGivesTheSameBits) {
  for (const std::size_t dim : {8, 37}) {
    const auto alone = train(1, dim);
    for (const int threads : {2, 3, 7}) {
      EXPECT_TRUE(train(threads, dim) == alone) << threads << " threads, dim " << dim;
    }
  }
}

// All rows start equal and get equal gradients, so a torn read shows as two different values.
TEST(Threads, ReadersSeeOneMomentWhileOthersTrainAndGrow) {
  constexpr std::size_t dim = 16;
  Table table(dim, {.optimizer = AdamW{}, .init = Constant{1}});
  const Keys trained = Random(0).keys(3000);
  lookup(table, trained);

  std::atomic<bool> done = false;
  const auto read = [&] {
    while (!done) {
      const auto [least, most] = std::ranges::minmax(lookup(table, trained, false));
      ASSERT_EQ(least, most);
    }
  };
  {
    const std::jthread first(read);
    const std::jthread second(read);
    const std::jthread grower([&] {
      Random random(1);
      for (int i = 0; i < 100; ++i) lookup(table, random.keys(1000));
    });
    for (int i = 0; i < 100; ++i) table.apply(trained, Floats(trained.size() * dim, 1));
    done = true;
  }
  EXPECT_EQ(table.size(), 103'000);
  EXPECT_EQ(table.step_count(), 100);
}

}  // namespace
}  // namespace keyrow::test
