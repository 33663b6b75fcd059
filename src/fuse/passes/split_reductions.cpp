// The outer axis is cut into a fixed number of bags, whose results a second node reduces. The
// number of threads plays no part, so it cannot change a result.
#include <bit>

#include "fuse/graph/building.h"
#include "fuse/passes/passes.h"

namespace keyrow::fuse {
namespace {

constexpr Dim cpu_parts = 128;
constexpr Dim gpu_parts = 1024;
constexpr double largest_result = 16384;

bool needs_split(const Graph& graph, const Node& node) {
  if (!is_reduction(node.op) || has_bags(node) || node.axes.empty()) return false;
  const Shape& shape = graph[node.operands[0]].shape;
  const Dim outer = shape[node.axes[0]];
  if (std::countr_zero(real_axes(shape)) != node.axes[0]) return false;
  double result = 1;
  for (const Dim dim : node.shape) {
    if (!is_fixed(dim)) return false;  // Threads can divide that axis.
    result *= static_cast<double>(dim);
  }
  return result <= largest_result && (!is_fixed(outer) || outer > 4 * cpu_parts);
}

}  // namespace

void split_reductions(Plan& plan) {
  const Dim parts = plan.device.is_gpu() ? gpu_parts : cpu_parts;
  const Graph& old = plan.graph;
  Graph graph;
  std::vector<int> ids;
  for (Node node : old.nodes()) {
    const bool split = needs_split(old, node);
    for (int& operand : node.operands) operand = ids[operand];
    if (split) {
      const Value x{&graph, node.operands[0]};
      const Value scaled = iota(graph, parts) * size(graph, x.dim(node.axes[0]));
      const Value offsets = elementwise(Op::trunc_divide, {scaled, parts});
      node.operands[0] = reduction(node.op, x, node.axes, offsets, parts).node;
      node.axes.resize(1);
    }
    ids.push_back(graph.add(std::move(node)));
    if (split) plan.note("split the outer axis of %{} into {} parts", ids.back(), parts);
  }
  for (const int output : old.outputs()) graph.add_output(ids[output]);
  plan.graph = std::move(graph);
}

}  // namespace keyrow::fuse
