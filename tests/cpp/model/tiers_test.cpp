// The model test on tables with tiers, on the CPU and on the emulator's GPU. Caches have from one
// row to all of them.
#include <gtest/gtest.h>

#include <thread>

#include "disk_fault.h"
#include "episode.h"
#include "keyrow/runtime.h"

namespace keyrow::test {
namespace {

constexpr Scale tiny{.keys = 40, .dim = 9, .calls = 150};
constexpr Scale brief{.keys = 40, .dim = 9, .calls = 60};
constexpr Scale wide{.keys = 600, .dim = 270, .calls = 25};  // Its spill file has many chunks.
constexpr Scale long_batches{.keys = 40'000, .dim = 2, .calls = 12};

constexpr Setting on_disk{.cached = true, .spills = true};

constexpr Setting with(Trouble trouble, Setting setting) {
  setting.trouble = trouble;
  return setting;
}

TEST(Spilled, TinyTables) { run_episodes(16, tiny, on_disk); }
TEST(Spilled, WideRows) { run_episodes(8, wide, on_disk); }
TEST(Spilled, LongBatches) { run_episodes(2, long_batches, on_disk); }

TEST(Spilled, FailingDiskLosesNothing) {
  EXPECT_GT(run_episodes(5, tiny, with(Trouble::disk, on_disk)), 300);
  EXPECT_GT(run_episodes(2, wide, with(Trouble::disk, on_disk)), 30);
}

TEST(Spilled, StarvedTablesLoseNothing) {
  EXPECT_GT(run_episodes(1, brief, with(Trouble::memory, on_disk)), 500);
}

TEST(Spilled, WorksWithoutIoUring) {
  forbid_io_uring(true);
  std::thread([] { run_episodes(3, wide, on_disk); }).join();
  forbid_io_uring(false);
}

class CachedOnGpu : public testing::Test {
  void SetUp() override {
    if (instruction_set() == "sse4") GTEST_SKIP() << "it has no fused multiply-add, as a GPU has";
  }
};

TEST_F(CachedOnGpu, RowsInMainMemory) {
  constexpr Setting pinned{.device = {0}, .cached = true};
  run_episodes(6, brief, pinned);
  run_episodes(2, {.keys = 100, .dim = 270, .calls = 25}, pinned);
}

TEST_F(CachedOnGpu, FailingDiskLosesNothing) {
  constexpr Setting failing{
      .device = {0}, .cached = true, .spills = true, .trouble = Trouble::disk};
  EXPECT_GT(run_episodes(2, brief, failing), 50);
}

}  // namespace
}  // namespace keyrow::test
