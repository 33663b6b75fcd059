#include <atomic>
#include <thread>

#include "helpers.h"
#include "keyrow/runtime.h"
#include "scratch_folder.h"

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

// For ThreadSanitizer above all. Each trained row is minus the step count throughout.
TEST(Threads, EachKindOfCallRunsBesideTheOthers) {
  constexpr std::size_t dim = 8;
  constexpr int rounds = 30;
  set_num_threads(3);
  Table table(dim, {.optimizer = SGD{.lr = 1}, .init = Constant{0}});
  const Keys trained = Random(0).keys(10'000);
  lookup(table, trained);
  const ScratchFolder folder;
  const auto base = folder.path() / "base";
  table.save(base);
  Table replica = Table::load(base, {.read_only = true});

  const auto one_moment = [&](Table& from) {
    const auto [least, most] = std::ranges::minmax(lookup(from, trained, false));
    EXPECT_EQ(least, most);
    return least;
  };
  const auto repeat = [](auto work) {
    return std::jthread([work] {
      for (int i = 0; i < rounds; ++i) work(i);
    });
  };
  {
    const std::jthread threads[] = {
        repeat([&](int) { one_moment(table); }),
        repeat([&](int) { one_moment(replica); }),
        repeat([&](int) {
          Probe probe;
          Floats ones(dim);
          table.pool(trained, std::vector<std::int64_t>{0, std::ssize(trained)}, ones,
                     {.probe = &probe});
          table.apply(table.backward(probe, ones = Floats(dim, 1)));
        }),
        repeat([&](int i) { lookup(table, Random(1 + i).keys(i % 10 == 0 ? 40'000 : 500)); }),
        repeat([&](int i) { table.erase(Random(1 + (i / 2)).keys(20'000)); }),
        repeat([&](int) { EXPECT_GE(table.export_rows(Which::all).keys.size(), trained.size()); }),
        repeat([&](int) {
          table.save(folder.path() / "backup", {.backup = true});
          Table saved = Table::load(folder.path() / "backup");
          EXPECT_EQ(one_moment(saved), -static_cast<float>(saved.step_count()));
        }),
        repeat([&](int i) {
          table.save_delta(folder.path() / std::to_string(i));
          replica.load_delta(folder.path() / std::to_string(i));
        })};
  }
  set_num_threads(0);
  table.save_delta(folder.path() / "last");
  replica.load_delta(folder.path() / "last");
  EXPECT_EQ(one_moment(replica), -rounds);
  EXPECT_TRUE(contents(replica) == contents(table));
}

// The table is so long that its marks change in several turns, between which keys come and go.
TEST(Threads, ChainOfALongTableFollowsItsEvictions) {
  constexpr std::size_t rows = 800'000;
  Table table(1, {.optimizer = SGD{.lr = 1}, .max_rows = rows});
  Random random(1);
  const Keys first = random.keys(rows);
  lookup(table, first);
  const ScratchFolder folder;
  {
    const std::jthread trainer([&](const std::stop_token& stop) {
      for (std::size_t at = 0; !stop.stop_requested(); at = (at + 7919) % (rows - 100)) {
        lookup(table, random.keys(200));
        table.apply(std::span(first).subspan(at, 100), Floats(100, 1));
        std::this_thread::sleep_for(std::chrono::microseconds(20));
      }
    });
    table.save(folder.path() / "0");
    for (const char* name : {"1", "2"}) table.save_delta(folder.path() / name);
  }
  table.save_delta(folder.path() / "3");
  Table loaded = Table::load(folder.path() / "0");
  for (const char* name : {"1", "2", "3"}) {
    loaded.load_delta(folder.path() / name);
    EXPECT_EQ(loaded.size(), rows);
  }
  const Rows all = table.export_rows();
  EXPECT_TRUE(
      std::ranges::equal(lookup(loaded, {all.keys.begin(), all.keys.end()}, false), all.values));
}

}  // namespace
}  // namespace keyrow::test
