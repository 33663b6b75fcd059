// A refused call names its argument and changes nothing.
#include <functional>

#include "helpers.h"

namespace keyrow::test {
namespace {

class Errors : public testing::Test {
 protected:
  void SetUp() override { table.assign(Keys{1, 2}, Floats{1, 2, 3, 4}); }

  void expect_refused(const char* word, const std::function<void()>& call) {
    const auto before = contents(table);
    try {
      call();
      ADD_FAILURE() << "no error about " << word;
    } catch (const std::logic_error& error) {
      EXPECT_TRUE(std::string_view(error.what()).find(word) != std::string_view::npos)
          << error.what();
    }
    EXPECT_EQ(contents(table), before);
    EXPECT_EQ(table.step_count(), 0);
  }

  Table table{2, {.optimizer = AdamW{}}};
  Keys keys{1, 7, 8};
  Floats two_rows = Floats(4);
};

TEST_F(Errors, Sizes) {
  const std::vector<std::int64_t> offsets{0, 1, 3};
  expect_refused("out", [&] { table.lookup(keys, two_rows); });
  expect_refused("out", [&] { table.contains(keys, {}); });
  expect_refused("out", [&] { table.pool(keys, offsets, {}); });
  expect_refused("weights", [&] { table.pool(keys, offsets, two_rows, {.weights = two_rows}); });
  expect_refused("values", [&] { table.assign(keys, two_rows); });
  expect_refused("values", [&] { table.replace(keys, two_rows, 0); });
  expect_refused("grads", [&] { table.apply(keys, two_rows); });
  expect_refused("state", [&] { table.reset_optimizer(AdamW{}, 1, keys, two_rows); });
  expect_refused("keys", [&] { table.lookup({keys.data(), max_batch + 1}, two_rows); });
}

TEST_F(Errors, Settings) {
  expect_refused("dim", [] { const Table bad(0); });
  expect_refused("capacity", [] { const Table bad(1, {.capacity = max_table_rows + 1}); });
  expect_refused("std", [] { const Table bad(1, {.init = Normal{.std = -1}}); });
  expect_refused("betas[1]", [&] { table.set_optimizer(AdamW{.beta2 = 1}); });
  expect_refused("optimizer", [&] { Table(2).apply(Keys{1, 2}, two_rows); });
}

TEST_F(Errors, AnotherTablesProbeOrGradient) {
  Table other(2);
  Probe probe;
  other.lookup(Keys{5, 6}, two_rows, {.probe = &probe});
  expect_refused("probe", [&] { std::ignore = table.backward(probe, two_rows); });
  expect_refused("probe", [&] { std::ignore = table.backward(Probe(), {}); });
  expect_refused("gradient", [&] { table.apply(other.backward(probe, two_rows)); });
  expect_refused("grads", [&] { std::ignore = other.backward(probe, {}); });
  expect_refused("weights", [&] { other.backward_weights(probe, two_rows, two_rows); });
}

}  // namespace
}  // namespace keyrow::test
