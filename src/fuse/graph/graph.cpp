#include <algorithm>

#include "fuse/graph/operations.h"

namespace keyrow::fuse {

int Graph::add(Node node) {
  if (node.op == Op::input) node.number = std::ssize(inputs_);
  const auto found = std::ranges::find(nodes_, node);
  const auto id = static_cast<int>(found - nodes_.begin());
  if (found != nodes_.end()) return id;
  verify(*this, node);
  if (node.op == Op::input) inputs_.push_back(id);
  for (const Dim dim : node.shape) dim_count_ += dim == new_dim() ? 1 : 0;
  nodes_.push_back(std::move(node));
  return id;
}

void Graph::add_output(int node) {
  if (node < 0 || node >= std::ssize(nodes_)) fail("output %{} is not a node", node);
  if (outputs_.size() == max_nodes) {
    fail("the graph has too many outputs: the limit is {}", max_nodes);
  }
  outputs_.push_back(node);
}

bool Graph::equate(Dim a, Dim b) {
  const auto [lost, kept] = std::minmax(a, b);  // A fixed size wins, and then the older.
  if (is_fixed(lost)) return a == b;
  for (Node& node : nodes_) std::ranges::replace(node.shape, lost, kept);
  return true;
}

bool Graph::reads(int node) const {
  const auto among = [=](const std::vector<int>& ids) {
    return std::ranges::count(ids, node) != 0;
  };
  return among(outputs_) || std::ranges::any_of(nodes_, among, &Node::operands);
}

Graph Graph::pruned(const std::vector<int>& outputs) const {
  std::vector<bool> live(nodes_.size());
  for (const int output : outputs) live.at(output) = true;
  for (std::size_t id = nodes_.size(); id-- > 0;) {
    if (!live[id]) continue;
    for (const int operand : nodes_[id].operands) live[operand] = true;
  }

  Graph graph;
  std::vector<int> ids(nodes_.size());
  Shape seen;
  const auto copy = [&](int id) {
    Node node = nodes_[id];
    for (int& operand : node.operands) operand = ids[operand];
    for (Dim& dim : node.shape) {
      if (is_fixed(dim)) continue;
      const Dim place = std::ranges::find(seen, dim) - seen.begin();
      if (place == std::ssize(seen)) seen.push_back(dim);
      dim = dim_numbered(place);
    }
    ids[id] = graph.add(std::move(node));
  };
  for (const int id : inputs_) copy(id);
  for (int id = 0; id < std::ssize(nodes_); ++id) {
    if (live[id] && nodes_[id].op != Op::input) copy(id);
  }
  for (const int output : outputs) graph.add_output(ids[output]);
  return graph;
}

}  // namespace keyrow::fuse
