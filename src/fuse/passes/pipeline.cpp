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
  if (wanted == Template::cheapest) {
    Plan simd = make_plan(graph, Template::simd, inputs, sizes);
    Plan staged = make_plan(graph, Template::staged, inputs, sizes);
    // Costs leave out what it takes to allocate workspaces and miss the cache in them.
    return 2 * work(staged, sizes) < work(simd, sizes) ? std::move(staged) : std::move(simd);
  }
  Plan plan{.graph = graph, .kind = wanted};
  split_reductions(plan);
  classify_layouts(plan, inputs);
  const std::vector<Bits> varies = fold_broadcasts(plan);
  const std::vector<bool> kept = keep_values(plan, varies, sizes);
  group_stages(plan, lower_nests(plan, varies, kept));
  plan_buffers(plan);
  return plan;
}

}  // namespace keyrow::fuse
