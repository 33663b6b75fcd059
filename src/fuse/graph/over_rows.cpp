#include "fuse/graph/building.h"

namespace keyrow::fuse {

Graph over_rows(const Graph& graph, Dtype stored) {
  const Graph old = graph.pruned(graph.outputs());  // Which has its inputs first.
  const std::size_t inputs = old.inputs().size();
  if (inputs == 0 || old[0].shape.empty() || !is_fixed(old[0].shape.back())) {
    fail("the graph's first input must be rows of a fixed length");
  }

  Graph result;
  std::vector<int> ids;
  const Shape& shape = old[0].shape;
  const Value numbers = input(result, Dtype::uint32, {shape.begin(), shape.end() - 1});
  for (Node node : old.nodes()) {
    for (int& operand : node.operands) operand = ids[operand];
    ids.push_back(ids.empty() ? numbers.node : result.add(std::move(node)));
    if (ids.size() != inputs) continue;
    const Value rows = input(result, stored, {any, shape.back()});
    ids[0] = cast(take(rows, {numbers}), old[0].dtype).node;
  }
  for (const int output : old.outputs()) result.add_output(ids[output]);
  return result;
}

}  // namespace keyrow::fuse
