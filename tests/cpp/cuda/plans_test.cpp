// No plan, and no alignment of the caller's arrays, changes a byte.
#include <set>

#include "cuda/queue.h"
#include "twins.h"

namespace keyrow::test {
namespace {

// Small dims, and those on both sides of each dim at which a width's lanes change their rule.
std::set<std::size_t> edge_dims() {
  std::set<std::size_t> dims{1, 2, 3, 4, 5, 6, 7, 8, 9, max_dim};
  for (const std::size_t width : {1, 2, 4}) {
    for (const std::size_t pieces : {32, 256}) {
      dims.insert({width * (pieces - 1), width * pieces, width * (pieces + 1)});
    }
  }
  return dims;
}

// Runs each kernel that has a plan, on arrays that start `offset` floats past an aligned address.
Floats results(std::size_t dim, const TableOptions& options, std::size_t offset) {
  Random random(dim);
  const Keys keys{3, 1, 3, 2, 3, 3, 3};
  const std::vector<std::int64_t> offsets{0, 2, 7};
  const OnGpu grads(random.floats(keys.size() * dim), offset);
  const OnGpu out(Floats(11 * dim), offset);
  Table table(dim, on_gpu(options));
  Probe probes[3];
  table.assign(std::span(keys).first(2), grads.span.first(2 * dim));
  table.lookup(keys, out.span.first(7 * dim), {.probe = &probes[0]});
  table.pool(keys, offsets, out.span.subspan(7 * dim, 2 * dim),
             {.mode = Pooling::mean, .probe = &probes[1]});
  table.pool(keys, offsets, out.span.last(2 * dim), {.mode = Pooling::max, .probe = &probes[2]});
  table.apply(keys, grads.span);
  for (const Probe& probe : probes) {
    table.apply(table.backward(probe, grads.span.first(&probe == probes ? 7 * dim : 2 * dim)));
  }
  Floats all = Everything(table).numbers;
  std::ranges::copy(fetched(out.span), std::back_inserter(all));
  return all;
}

class Plans : public testing::TestWithParam<TableOptions> {
  void TearDown() override { cuda::replan() = nullptr; }
};

TEST_P(Plans, GiveTheSameBytes) {
  for (const std::size_t dim : edge_dims()) {
    SCOPED_TRACE(dim);
    cuda::replan() = [](LanePlan chosen) { return plain_lane_plan(chosen.dim); };
    const Floats plain = results(dim, GetParam(), 0);
    cuda::replan() = nullptr;
    for (const std::size_t offset : {0, 1, 2})
      EXPECT_TRUE(same(plain, results(dim, GetParam(), offset)));
    cuda::replan() = [](LanePlan chosen) {
      return LanePlan{chosen.dim, (chosen.width + 1) / 2, 5};
    };
    EXPECT_TRUE(same(plain, results(dim, GetParam(), 0)));
  }
}

INSTANTIATE_TEST_SUITE_P(EachType, Plans,
                         testing::Values(TableOptions{.optimizer = AdamW{.amsgrad = true}},
                                         TableOptions{.optimizer = AdamW{},
                                                      .dtype = Dtype::float16,
                                                      .state_dtype = Dtype::bfloat16},
                                         TableOptions{.optimizer = RowwiseAdagrad{},
                                                      .dtype = Dtype::bfloat16}));

TEST(LanePlan, IsAsWideAsTheRowAndTheAddressesAllow) {
  EXPECT_EQ(lane_plan_for(128, 256).width, 4);
  EXPECT_EQ(lane_plan_for(258, 256).width, 2);
  EXPECT_EQ(lane_plan_for(257, 256).width, 1);
  EXPECT_EQ(lane_plan_for(128, 8).width, 2);
  EXPECT_EQ(lane_plan_for(128, 4).width, 1);
}

}  // namespace
}  // namespace keyrow::test
