// Seeded random calls of each kind, on tables of each dtype and policy, against a model.
#include <gtest/gtest.h>

#include "episode.h"

namespace keyrow::test {
namespace {

constexpr Scale tiny{.keys = 40, .dim = 9, .calls = 250};
constexpr Scale wide{.keys = 100, .dim = 270, .calls = 60};
// Enough for threads, and for arrays that come straight from the kernel.
constexpr Scale long_batches{.keys = 60'000, .dim = 2, .calls = 12};
constexpr Scale mapped{.keys = 1500, .dim = 24, .calls = 25};

constexpr Setting starved{.trouble = Trouble::memory};

TEST(Model, TinyTables) { run_episodes(100, tiny); }
TEST(Model, WideRows) { run_episodes(30, wide); }
TEST(Model, LongBatches) { run_episodes(4, long_batches); }

TEST(Starved, TinyTablesLoseNothing) { EXPECT_GT(run_episodes(2, tiny, starved), 1000); }
TEST(Starved, MappedTablesLoseNothing) { EXPECT_GT(run_episodes(3, mapped, starved), 100); }

}  // namespace
}  // namespace keyrow::test
