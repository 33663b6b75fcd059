#include "table/cpu/index.h"

#include <numeric>
#include <unordered_map>

#include "helpers.h"
#include "keyrow/runtime.h"

namespace keyrow::test {
namespace {

std::vector<Row> find(const cpu::Index& index, const Keys& keys) {
  std::vector<Row> rows(keys.size());
  index.find(keys, rows);
  return rows;
}

std::vector<Row> count_from(Row first, std::size_t count) {
  std::vector<Row> rows(count);
  std::iota(rows.begin(), rows.end(), first);
  return rows;
}

std::vector<Row> insert(cpu::Index& index, const Keys& keys) {
  std::vector<Row> rows(keys.size());
  Keys room(index.find(keys, rows));
  index.insert(keys, rows, count_from(static_cast<Row>(index.size() + 1), room.size()), room);
  return rows;
}

TEST(Index, NumbersKeysInOrderOfFirstAppearance) {
  cpu::Index index(0, std::nullopt);
  EXPECT_EQ(insert(index, {9, 0, 9, -1, 0}), (std::vector<Row>{1, 2, 1, 3, 2}));
  EXPECT_EQ(find(index, {-1, 5, 0}), (std::vector<Row>{3, absent_row, 2}));
}

TEST(Index, NumbersKeysTheSameOnAnyThreads) {
  // The second batch fills the index to its limit, so that keys cross from one thread's buckets to
  // the next's.
  constexpr std::size_t first = 1000;
  constexpr std::size_t second = (3U << 16) - first;
  for (std::uint64_t seed = 0; seed < 6; ++seed) {
    Random random(seed);
    const Keys known = random.keys(first);
    Keys batch = random.keys(second);
    // Repeats from the start, later on only, or never.
    const auto distinct = std::array{0UL, 10000UL, second}[seed % 3];
    std::ranges::copy(random.pick(batch, second - distinct), batch.data() + distinct);
    batch.insert(batch.begin() + 7, known.begin(), known.end());
    std::unordered_map<Key, Row> numbers;
    for (const Key key : known) numbers.emplace(key, numbers.size() + 1);
    std::vector<Row> expected;
    for (const Key key : batch)
      expected.push_back(numbers.emplace(key, numbers.size() + 1).first->second);

    set_num_threads(11);
    cpu::Index index(0, std::nullopt);
    insert(index, known);
    EXPECT_EQ(insert(index, batch), expected);
    EXPECT_EQ(find(index, batch), expected);
    EXPECT_EQ(index.size(), numbers.size());
  }
  set_num_threads(0);
}

TEST(Index, KeepsPatternedKeysThroughGrowth) {
  for (const unsigned shift : {0, 16, 32, 44}) {
    cpu::Index index(0, std::nullopt);
    Keys all;
    while (all.size() < 100'000) {
      Keys batch(1 + (all.size() / 3));
      for (Key& key : batch) key = all.emplace_back(static_cast<Key>(all.size() << shift));
      insert(index, batch);
    }
    EXPECT_EQ(find(index, all), count_from(1, all.size()));
  }
}

TEST(Index, EraseTakesBackInsertionsInACrowdedIndex) {
  Random random(0);
  cpu::Index index(3 << 12, std::nullopt);
  const Keys kept = random.keys(3 << 11);
  insert(index, kept);
  for (int round = 0; round < 20; ++round) {
    const Keys dropped = random.keys(3 << 11);
    ASSERT_EQ(insert(index, dropped), count_from(1 + (3 << 11), dropped.size()));
    index.erase(dropped);
    ASSERT_EQ(find(index, dropped), std::vector<Row>(dropped.size(), absent_row));
    ASSERT_EQ(find(index, kept), count_from(1, kept.size()));
  }
}

// Erasing can leave each bucket of a tiny index passed by some key.
TEST(Index, MissesEndInATinyIndexUnderChurn) {
  Random random(0);
  cpu::Index index(6, std::nullopt);
  Keys held = random.keys(6);
  insert(index, held);
  for (int round = 0; round < 200'000; ++round) {
    Key& key = held[random.below(held.size())];
    index.erase({&key, 1});
    ASSERT_EQ(find(index, {key})[0], absent_row);
    key = random.keys(1)[0];
    insert(index, {key});
    ASSERT_EQ(std::ranges::count(find(index, held), absent_row), 0);
  }
}

}  // namespace
}  // namespace keyrow::test
