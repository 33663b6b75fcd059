#include <algorithm>
#include <bit>

#include "fuse/graph/operations.h"

namespace keyrow::fuse {
namespace {

// It leaves out the shape, which Graph::equate may change.
std::size_t hash_of(const Node& node) {
  auto hash = static_cast<std::size_t>(node.number);
  const auto mix = [&](std::size_t word) {
    hash = (std::rotl(hash, 23) ^ word) * 0x9E3779B97F4A7C15;
  };
  mix(static_cast<std::size_t>(node.op));
  for (const int operand : node.operands) mix(operand);
  for (const int axis : node.axes) mix(axis);
  return hash;
}

}  // namespace

int Graph::add(Node node) {
  if (node.op == Op::input) node.number = std::ssize(inputs_);
  const std::size_t hash = hash_of(node);
  for (auto [at, end] = by_hash_.equal_range(hash); at != end; ++at) {
    if (nodes_[at->second] == node) return at->second;
  }
  const auto id = static_cast<int>(nodes_.size());
  verify(*this, node);
  if (node.op == Op::input) inputs_.push_back(id);
  for (const Dim dim : node.shape) dim_count_ += dim == new_dim() ? 1 : 0;
  nodes_.push_back(std::move(node));
  by_hash_.emplace(hash, id);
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
  if (is_fixed(lost) || a == b) return a == b;
  for (Node& node : nodes_) std::ranges::replace(node.shape, lost, kept);
  return true;
}

bool Graph::reads(int node) const { return count_uses(*this).at(node) != 0; }

std::vector<int> count_uses(const Graph& graph) {
  std::vector<int> uses(graph.nodes().size());
  for (const Node& node : graph.nodes()) {
    for (const int operand : node.operands) ++uses[operand];
  }
  for (const int output : graph.outputs()) ++uses[output];
  return uses;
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
  std::map<Dim, Dim> renamed;
  const auto copy = [&](int id) {
    Node node = nodes_[id];
    for (int& operand : node.operands) operand = ids[operand];
    for (Dim& dim : node.shape) {
      if (!is_fixed(dim))
        dim = renamed.try_emplace(dim, dim_numbered(std::ssize(renamed))).first->second;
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
