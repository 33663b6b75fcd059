#include "fuse/passes/passes.h"

namespace keyrow::fuse {
namespace {

double work(const Plan& plan, std::span<const std::int64_t> sizes) {
  double total = 0;
  for (const Stage& stage : plan.stages) {
    for (const Nest& nest : stage.nests) total += nest.work(sizes);
  }
  return total;
}

}  // namespace

Plan make_plan(const Graph& graph, Template wanted, std::span<const Array> inputs,
               std::span<const std::int64_t> sizes) {
  const Device device = inputs.empty() ? Device{} : inputs[0].device;
  if (wanted == (device.is_gpu() ? Template::simd : Template::simt)) {
    fail("the template simd is for the CPU and simt for a GPU, and the inputs are on {}",
         text(device));
  }
  if (wanted == Template::cheapest && device.is_gpu()) wanted = Template::simt;
  if (wanted == Template::cheapest) {
    Plan simd = make_plan(graph, Template::simd, inputs, sizes);
    Plan staged = make_plan(graph, Template::staged, inputs, sizes);
    // Costs leave out what it takes to allocate workspaces and miss the cache in them.
    return 2 * work(staged, sizes) < work(simd, sizes) ? std::move(staged) : std::move(simd);
  }
  Plan plan{.graph = graph, .kind = wanted, .device = device};
  split_reductions(plan);
  classify_layouts(plan, inputs);
  const std::vector<Bits> varies = fold_broadcasts(plan);
  const std::vector<bool> kept = keep_values(plan, varies, sizes);
  group_stages(plan, lower_nests(plan, varies, kept), sizes);
  if (device.is_gpu()) {
    sort_scatters(plan);
    assign_lanes(plan);
  }
  plan_buffers(plan);
  return plan;
}

}  // namespace keyrow::fuse
