// Saves during which the table changes, on either device.
#include "../scratch_folder.h"
#include "twins.h"

namespace keyrow::test {
namespace {

class Saves : public testing::TestWithParam<Device> {};

// A save tells its progress between blocks, which is where this test makes its changes.
TEST_P(Saves, HoldTheMomentAtWhichTheyBegan) {
  constexpr std::size_t dim = 2048;  // A block then has 64 rows.
  Table table(dim, {.optimizer = AdamW{},
                    .init = Constant{1},
                    .max_rows = 300,
                    .admit_after = 2,
                    .max_waiting = 40,
                    .device = GetParam()});
  Random random(4);
  const Keys universe = random.keys(1500);
  const auto change = [&] {
    const Keys keys = random.pick(universe, 30);
    const Floats rows(keys.size() * dim, random.floats(1)[0]);
    switch (random.below(5)) {
      case 0:
        return void(table.erase(keys));
      case 1:
        return table.apply(keys, rows);
      case 2:
        return void(lookup(table, keys));
      default:
        return table.assign(keys, rows);
    }
  };
  const Keys first(universe.begin(), universe.begin() + 290);
  table.assign(first, Floats(first.size() * dim));

  const ScratchFolder folder;
  Table loaded(dim);
  for (int file = 0; file < 5 && !HasFailure(); ++file) {
    const auto path = folder.path() / std::to_string(file);
    const auto save = [&](const Progress& progress) {
      file == 0 ? table.save(path, {.progress = progress}) : table.save_delta(path, progress);
    };
    if (file == 2) {  // A save that fails leaves the chain as it was.
      EXPECT_THROW(save([&](auto...) { change(), throw std::runtime_error("stop"); }),
                   std::runtime_error);
    }
    const Everything expected(table);
    bool restarts = file == 3;
    save([&](auto...) {
      change();
      change();
      if (std::exchange(restarts, false)) table.reset_optimizer(SGD{});
    });
    file == 0 ? void(loaded = Table::load(path)) : loaded.load_delta(path);
    EXPECT_TRUE(same(expected, Everything(loaded))) << "file " << file;
    EXPECT_FALSE(same(expected, Everything(table)));
  }
}

// So many rows change that they are preserved in a file.
TEST(LargeSaves, HoldTheirMomentWhileAllRowsChange) {
  constexpr std::size_t dim = 4096;
  const Keys keys = Random(5).keys(2000);
  Table table(dim, {.init = Uniform{}});
  const Floats expected = lookup(table, keys);
  const ScratchFolder folder;
  bool first = true;
  table.save(folder.path() / "table", {.progress = [&](auto...) {
               if (std::exchange(first, false)) table.reinitialize(Constant{1}, 0);
             }});
  Table loaded = Table::load(folder.path() / "table");
  EXPECT_TRUE(lookup(loaded, keys) == expected);
}

INSTANTIATE_TEST_SUITE_P(OnEachDevice, Saves, testing::Values(Device{}, gpu));

}  // namespace
}  // namespace keyrow::test
