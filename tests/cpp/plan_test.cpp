// A plan sets speed only.
#include <numeric>

#include "cpu/kernels.h"
#include "helpers.h"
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
  std::ranges::iota(rows.rbegin(), rows.rend(), 0);
  const std::vector<std::uint32_t> starts{0, 0, 1, 20, count};
  const Segments segments{.source = {source.data(), plan.dim},
                          .rows = rows.data(),
                          .entries = count,
                          .starts = starts.data(),
                          .weights = weights.data()};

  Floats out(16 * size);
  const auto part = [&](std::size_t i) { return &out[i * size]; };
  const auto target = [&](std::size_t i, Dtype dtype = Dtype::float32) {
    return Target{part(i), plan.dim, dtype};
  };
  kernels.copy(
      plan, {.count = {count}, .from = segments.source, .from_rows = rows.data(), .to = target(0)},
      0, count);
  kernels.fill(plan, draw_for(Normal{}), 7, random.keys(count).data(), count, part(1));
  kernels.sum(plan, {.segments = segments, .out = target(2)}, 0, 4);
  kernels.max(plan, {.segments = segments, .out = target(3)}, 0, 4);
  kernels.dot(plan, {.segments = segments, .grads = segments.source, .out = part(4)}, 0, 4);
  std::vector<SlotInfo> infos(count);
  std::vector<const float*> grads(count);
  for (std::size_t i = 0; i < count; ++i) grads[i] = &source[i * plan.dim];
  const cpu::StepBlock batch{
      .slots = rows.data(), .count = count, .known = count, .grads = grads.data()};
  const auto update = [&](const Optimizer& optimizer, Dtype dtype, std::size_t at) {
    const Dtype state = state_layout(optimizer).rowwise ? Dtype::float32 : dtype;
    const std::uint64_t seed = 0;
    const Trained to{.values = target(at, dtype),
                     .state = target(at + 1, state),
                     .infos = infos.data(),
                     .stochastic = true,
                     .seed = &seed};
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
    const Floats general = run_kernels({.dim = dim, .one_strip = false, .prefetch = 0, .block = 1});
    for (const Operation operation : {Operation::copy, Operation::update}) {
      EXPECT_TRUE(run_kernels(plan_for(operation, dim)) == general) << "dim " << dim;
    }
  }
}

}  // namespace
}  // namespace keyrow::test
