// A plan sets speed only.
#include <numeric>

#include "helpers.h"
#include "cpu/kernels.h"
#include "table/settings.h"

namespace keyrow::test {
namespace {

// The outputs of each row kernel, end to end.
Floats run_kernels(const Plan& plan) {
  constexpr std::size_t count = 600;
  const cpu::Kernels& kernels = cpu::kernels();
  Random random(1);
  const std::size_t size = count * plan.dim;
  const Floats source = random.floats(size);
  const Floats weights = random.floats(count);
  std::vector<Slot> rows(count);
  std::iota(rows.rbegin(), rows.rend(), 0);
  const std::vector<std::uint32_t> starts{0, 0, 1, 20, count};
  const Segments segments{.source = {source.data()},
                          .rows = rows.data(),
                          .entries = count,
                          .starts = starts.data(),
                          .weights = weights.data()};

  Floats out(16 * size);
  const auto part = [&](std::size_t i) { return &out[i * size]; };
  kernels.copy(plan, {source.data()}, rows.data(), {part(0)}, nullptr, count);
  kernels.fill(plan, draw_for(Normal{}), 7, random.keys(count).data(), count, part(1));
  kernels.sum(plan, segments, 0, 4, false, part(2));
  kernels.max(plan, segments, 0, 4, part(3), nullptr);
  kernels.dot(plan, segments, 0, 4, source.data(), part(4));
  std::vector<SlotInfo> infos(count);
  const cpu::Batch batch{
      .rows = rows.data(), .count = count, .known = count, .grads = source.data()};
  const auto update = [&](const Optimizer& optimizer, Dtype dtype, std::size_t at) {
    const Dtype state = state_layout(optimizer).rowwise ? Dtype::float32 : dtype;
    const Trained to{.values = {part(at), dtype},
                     .state = {part(at + 1), state},
                     .infos = infos.data(),
                     .stochastic = true};
    kernels.update(plan, step_for(optimizer, 1), to, batch);
  };
  update(AdamW{}, Dtype::float32, 5);
  update(RowwiseAdagrad{}, Dtype::float32, 8);
  update(AdamW{}, Dtype::bfloat16, 10);
  update(AdamW{}, Dtype::float16, 13);
  return out;
}

TEST(Plan, AllPlansGiveTheSameBits) {
  for (std::size_t dim = 1; dim <= 256; dim *= 2) {
    const Floats general =
        run_kernels({.dim = dim, .one_strip = false, .prefetch = 0, .grain = 1, .block = 1});
    for (const Operation operation : {Operation::copy, Operation::update}) {
      EXPECT_TRUE(run_kernels(plan_for(operation, dim)) == general) << "dim " << dim;
    }
  }
}

}  // namespace
}  // namespace keyrow::test
