// Seeded random calls of each kind, on tables of each dtype and policy, against a model.
// KEYROW_EPISODES multiplies the number of tables.
#include <gtest/gtest.h>

#include "episode.h"

namespace keyrow::test {
namespace {

constexpr Scale tiny{.keys = 40, .dim = 9, .calls = 250};
constexpr Scale wide{.keys = 100, .dim = 270, .calls = 60};
// Enough for threads, and for arrays that come straight from the kernel.
constexpr Scale long_batches{.keys = 60'000, .dim = 2, .calls = 12};
constexpr Scale mapped{.keys = 1500, .dim = 24, .calls = 25};

// Returns the number of allocations that failed.
std::size_t run(std::size_t episodes, const Scale& scale, bool starved) {
  const char* const factor = std::getenv("KEYROW_EPISODES");
  if (factor != nullptr) episodes *= std::stoul(factor);
  std::size_t refusals = 0;
  for (std::uint64_t seed = 0; seed < episodes && !testing::Test::HasFailure(); ++seed) {
    Episode episode(seed, scale, starved);
    for (std::size_t call = 0; call < scale.calls && !testing::Test::HasFailure(); ++call) {
      EXPECT_NO_THROW(episode.call()) << "seed " << seed << ", call " << call;
    }
    refusals += episode.refusals();
  }
  return refusals;
}

TEST(Model, TinyTables) { run(100, tiny, false); }
TEST(Model, WideRows) { run(30, wide, false); }
TEST(Model, LongBatches) { run(4, long_batches, false); }

TEST(Starved, TinyTablesLoseNothing) { EXPECT_GT(run(2, tiny, true), 1000); }
TEST(Starved, MappedTablesLoseNothing) { EXPECT_GT(run(3, mapped, true), 100); }

}  // namespace
}  // namespace keyrow::test
