// The benchmarks' bucket baseline, which shares no code with keyrow, on an image that keyrow wrote.
#include "keyrow/ascend.h"

#include "contenders/buckets.h"
#include "helpers.h"

namespace keyrow::test {
namespace {

class AscendTest : public testing::TestWithParam<std::size_t> {};

TEST_P(AscendTest, TheBaselineFindsEachKeyAndStepsAlike) {
  const std::size_t dim = GetParam();
  Random random(dim);
  Keys keys = random.keys(5000);
  keys.insert(keys.end(), {0, -1});
  Table table(dim, {.optimizer = AdamW{}});
  lookup(table, keys);
  for (int step = 0; step < 3; ++step) table.apply(keys, random.floats(keys.size() * dim));

  const auto out = ascend::to_buckets(table, 2 * keys.size());
  bench::PlainLoops<bench::BucketArray> baseline(dim, keys.size());
  baseline.map().load(out.image, out.m, out.v);
  baseline.resume(out.beta1_power.value(), out.beta2_power.value());
  Floats theirs(keys.size() * dim);
  baseline.lookup(keys, theirs.data());
  ASSERT_EQ(theirs, lookup(table, keys));

  const Floats grads = random.floats(theirs.size());
  table.apply(keys, grads);
  baseline.update(keys, grads.data());
  baseline.lookup(keys, theirs.data());
  const Floats ours = lookup(table, keys);
  for (std::size_t i = 0; i < ours.size(); ++i) ASSERT_NEAR(theirs[i], ours[i], 1e-7) << i;
}

INSTANTIATE_TEST_SUITE_P(Dims, AscendTest, testing::Values(1, 8, 13));

}  // namespace
}  // namespace keyrow::test
