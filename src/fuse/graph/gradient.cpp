// Reverse-mode differentiation. At kinks and ties each rule gives what PyTorch gives.
#include <algorithm>
#include <numbers>

#include "fuse/graph/building.h"

namespace keyrow::fuse {
namespace {

Value sum_over(Value x, const Axes& axes) { return axes.empty() ? x : reduction(Op::sum, x, axes); }

// The gradient of operand `i` of y = op(a, b), or nothing if none flows.
std::optional<Value> through_elementwise(const Node& node, std::size_t i, Value y, Value g) {
  using std::numbers::ln2, std::numbers::inv_sqrtpi;
  const Value a{y.graph, node.operands.front()};
  const Value b{y.graph, node.operands.back()};
  const Value self = i == 0 ? a : b;
  const Value other = i == 0 ? b : a;
  const auto zeros = [&] { return constant(*y.graph, node.dtype, 0, node.shape); };
  switch (node.op) {
    case Op::cast:
      return cast(g, a.dtype());
    case Op::neg:
      return -g;
    case Op::abs:
      return g * (cast(a > 0, a.dtype()) - cast(a < 0, a.dtype()));
    case Op::relu:
      return where(y <= 0, 0, g);
    case Op::sqrt:
      return g / (2 * y);
    case Op::exp:
      return g * y;
    case Op::exp2:
      return g * y * ln2;
    case Op::log:
      return g / a;
    case Op::log2:
      return g / (a * ln2);
    case Op::log1p:
      return g / (a + 1);
    case Op::tanh:
      return g * (1 - (y * y));
    case Op::erf:
      return 2 * inv_sqrtpi * elementwise(Op::exp, {-(a * a)}) * g;
    case Op::sigmoid:
      return g * (1 - y) * y;
    case Op::add:
      return g;
    case Op::sub:
      return i == 0 ? g : -g;
    case Op::mul:
      return g * other;
    case Op::div:
      return i == 0 ? g / b : -g * (y / b);
    case Op::pow:
      if (i == 0) return where(eq(b, 0), 0, g * (b * elementwise(Op::pow, {a, b - 1})));
      return g * where(eq(a, 0) & (b >= 0), 0, y * elementwise(Op::log, {a}));
    case Op::copysign:
      return i == 0 ? g * where(eq(a, 0), 0, y / a) : zeros();
    case Op::floor:
      return zeros();
    case Op::maximum:
      return where(self < other, 0, where(eq(a, b), g * 0.5, g));
    case Op::minimum:
      return where(self > other, 0, where(eq(a, b), g * 0.5, g));
    case Op::remainder:
    case Op::fmod:
      return i == 0 ? g : -g * elementwise(Op::floor, {((a - y) / b) + 0.5});
    case Op::where:
      return i == 1 ? where(a, g, 0) : where(a, 0, g);
    default:
      return {};
  }
}

// What a view repeats is summed.
Value through_view(const Node& node, const Shape& source, Value g) {
  Axes repeated;
  Axes back(node.shape.size(), -1);
  for (int axis = 0; axis < std::ssize(back); ++axis) {
    const auto found = std::ranges::find(node.axes, axis);
    if (found != node.axes.end()) {
      back[axis] = static_cast<int>(found - node.axes.begin());
    } else if (node.shape[axis] != 1) {
      repeated.push_back(axis);
    }
  }
  return view(sum_over(g, repeated), source, back);
}

// A reduction's rule is written once for plain axes and for bags, in terms of these two steps.
class Groups {
 public:
  Groups(const Node& node, Value x) : node_(node), x_(x) {}

  // Reduces a value of x's shape, as the node does.
  [[nodiscard]] Value reduce(Op op, Value value) const {
    if (!has_bags(node_)) return reduction(op, value, node_.axes);
    return reduction(op, value, node_.axes, offsets(), node_.shape[node_.axes[0]]);
  }

  // Gives each element of x the value of its group, or 0 if it is in no bag.
  [[nodiscard]] Value share(Value value) const {
    const Shape shape = x_.shape();
    if (!has_bags(node_)) return expand(value, shape);
    const int axis = node_.axes[0];
    const Value bags = spread_numbers(offsets(), node_.shape[axis], shape[axis]);
    const Value shared = take(value, {elementwise(Op::maximum, {bags, 0})}, axis);
    return where(view(bags, shape, {axis}) >= 0, shared, false);
  }

 private:
  [[nodiscard]] Value offsets() const { return {x_.graph, node_.operands[1]}; }

  const Node& node_;
  Value x_;
};

Value through_reduction(const Node& node, Value y, Value g) {
  const Value x{y.graph, node.operands[0]};
  const Groups groups(node, x);
  if (node.op == Op::sum) return groups.share(g);
  if (node.op == Op::prod) {
    // The product of the others, which a division gives only where there are no zeros.
    const Value zero = eq(x, 0);
    const Value zeros = cast(zero, Dtype::int32);
    const Value factors = where(zero, 1, x);
    const Value others = groups.share(groups.reduce(Op::prod, factors)) / factors;
    return groups.share(g) *
           where(eq(groups.share(groups.reduce(Op::sum, zeros)), zeros), others, 0);
  }
  const Value wins = eq(x, groups.share(y));
  if (node.op == Op::max || node.op == Op::min) {
    const Value shares = cast(wins, x.dtype());
    return groups.share(g / groups.reduce(Op::sum, shares)) * shares;
  }
  const Value places = positions(x, node.axes[0]);
  const Value first = groups.reduce(Op::min, where(wins | ne(x, x), places, INT32_MAX));
  return where(eq(places, groups.share(first)), groups.share(g), 0);
}

class Backward {
 public:
  Backward(Graph& graph, const std::vector<int>& sources)
      : graph_(graph),
        totals_(graph.nodes().size()),
        loads_(totals_.size()),
        needed_(totals_.size()) {
    for (const int source : sources) needed_[source] = true;
    for (int id = 0; id < std::ssize(needed_); ++id) {
      const bool reached =
          std::ranges::any_of(graph[id].operands, [&](int i) { return needed_[i]; });
      if (reached && is_float(graph[id].dtype)) needed_[id] = true;
    }
  }

  void give(int id, std::optional<Value> g) {
    auto& total = totals_[id];
    if (g) total = total ? *total + *g : *g;
  }

  void run() {
    for (auto id = static_cast<int>(totals_.size()); id-- > 0;) {
      if (needed_[id] && (totals_[id] || !loads_[id].empty())) step(id, total(id));
    }
  }

  // Each load's gradient is scattered into the one array, after those of the other uses.
  Value total(int id) {
    const Node node = graph_[id];
    Value sum = totals_[id].value_or(constant(graph_, node.dtype, 0, node.shape));
    for (const auto& [load, g] : loads_[id]) sum = scatter_add(sum, load, g);
    return sum;
  }

 private:
  void step(int id, Value g) {
    const Node node = graph_[id];  // A copy, because the graph grows.
    const Value y{&graph_, id};
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      const int operand = node.operands[i];
      if (!needed_[operand]) continue;
      if (is_elementwise(node.op)) {
        give(operand, through_elementwise(node, i, y, g));
      } else if (is_reduction(node.op)) {
        give(operand, through_reduction(node, y, g));
      } else if (node.op == Op::view) {
        give(operand, through_view(node, Shape(graph_[operand].shape), g));
      } else if (node.op == Op::gather) {
        loads_[operand].emplace_back(node, g);
      } else {
        give(operand, i == 0 ? g : gather_back(node, g));
      }
    }
  }

  Value gather_back(Node scatter, Value g) {
    scatter.op = Op::gather;
    scatter.shape = graph_[scatter.operands[1]].shape;
    scatter.operands.erase(scatter.operands.begin());
    scatter.operands[0] = g.node;
    return add(graph_, std::move(scatter));
  }

  Graph& graph_;
  std::vector<std::optional<Value>> totals_;
  std::vector<std::vector<std::pair<Node, Value>>> loads_;
  std::vector<bool> needed_;
};

std::vector<int> float_nodes(const Graph& graph, const std::vector<int>& nodes,
                             const std::vector<int>& places, const char* what) {
  std::vector<int> chosen;
  for (const int place : places) {
    if (place < 0 || place >= std::ssize(nodes) || !is_float(graph[nodes[place]].dtype)) {
      fail("the graph has no floating-point {} {}", what, place);
    }
    chosen.push_back(nodes[place]);
  }
  return chosen;
}

}  // namespace

Graph gradient(const Graph& graph, const std::vector<int>& wanted, const std::vector<int>& given) {
  Graph both = graph;
  const std::vector<int> sources = float_nodes(graph, graph.inputs(), wanted, "input");
  Backward backward(both, sources);
  for (const int id : float_nodes(graph, graph.outputs(), given, "output")) {
    backward.give(id, input(both, graph[id].dtype, graph[id].shape));
  }
  backward.run();
  std::vector<int> outputs;
  outputs.reserve(sources.size());
  for (const int source : sources) outputs.push_back(backward.total(source).node);
  return both.pruned(outputs);
}

}  // namespace keyrow::fuse
