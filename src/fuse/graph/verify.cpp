// The rules of a valid node. The passes rely on them, and check nothing again.
#include <algorithm>
#include <utility>

#include "fuse/graph/operations.h"

namespace keyrow::fuse {
namespace {

class Verifier {
 public:
  Verifier(const Graph& graph, const Node& node) : graph_(graph), node_(node) {}

  void run() const {
    require(graph_.nodes().size() < max_nodes, "the graph has too many nodes: the limit is 4096");
    require(node_.shape.size() <= max_rank, "its rank is above 6");
    for (const int operand : node_.operands) {
      require(operand >= 0 && std::cmp_less(operand, graph_.nodes().size()),
              "an operand is not an earlier node");
    }
    Dim next = graph_.new_dim();
    for (const Dim dim : node_.shape) {
      if (node_.op == Op::input && dim == next) --next;
      require(dim > next, "one of its sizes comes from no input");
    }
    if (is_elementwise(node_.op)) return elementwise();
    if (is_reduction(node_.op)) return reduction();
    if (node_.op == Op::view || node_.op == Op::gather) return read();
    if (node_.op == Op::scatter_add) return scatter();
    if (node_.op == Op::spread) return spread();
    if (node_.op == Op::size) {
      return require(operand(0).op == Op::iota && node_.operands.size() == 1 &&
                         node_.shape.empty() && node_.dtype == Dtype::int64,
                     "it takes an iota, and gives one int64");
    }
    require(node_.operands.empty(), "it takes no operands");
    require(node_.op != Op::iota || (node_.shape.size() == 1 && is_integer(node_.dtype)),
            "it must be a vector of integers");
  }

 private:
  void require(bool holds, const char* rule) const {
    if (!holds) fail_at(graph_.nodes().size(), node_.op, "{}, in: {}", rule, text(node_));
  }

  const Node& operand(std::size_t i) const {
    require(i < node_.operands.size(), "it has too few operands");
    return graph_[node_.operands[i]];
  }

  void elementwise() const {
    const std::size_t arity = facts(node_.op).arity;
    require(node_.operands.size() == arity, "it has the wrong number of operands");
    const Dtype dtype = operand(arity - 1).dtype;
    for (std::size_t i = 0; i < arity; ++i) {
      require(operand(i).shape == node_.shape, "an operand has another shape");
      const bool condition = node_.op == Op::where && i == 0;
      require(operand(i).dtype == (condition ? Dtype::boolean : dtype),
              condition ? "its condition must be bool" : "its operands differ in dtype");
    }
    require(
        node_.op == Op::cast || node_.dtype == (is_comparison(node_.op) ? Dtype::boolean : dtype),
        "its dtype does not follow from its operands'");
    const Takes takes = facts(node_.op).takes;
    require(takes != Takes::numbers || dtype != Dtype::boolean, "it does not take bool");
    require(takes != Takes::floats || is_float(dtype), "it takes floats only");
    require(takes != Takes::integers || is_integer(dtype), "it takes integers only");
    require(takes != Takes::bits || !is_float(dtype), "it does not take floats");
  }

  void offsets(const Node& offsets) const {
    require(offsets.shape.size() == 1 && is_integer(offsets.dtype),
            "its offsets must be a vector of integers");
  }

  void reduction() const {
    require(node_.operands.size() <= 2, "it has too many operands");
    require(operand(0).dtype == node_.dtype, "its dtype differs from its operand's");
    require(
        is_extreme(node_.op) || computed_as(node_.dtype) == node_.dtype || is_float(node_.dtype),
        "it must accumulate in a float, int32 or int64");
    const bool by_position = node_.op == Op::first_max || node_.op == Op::first_min;
    require(!by_position || node_.axes.size() == 1, "it takes one axis");
    Shape shape = operand(0).shape;
    require(shape.size() == node_.shape.size(), "its rank differs from its operand's");
    int previous = -1;
    for (const int axis : node_.axes) {
      require(axis > previous && std::cmp_less(axis, shape.size()), "its axes must be distinct");
      shape[previous = axis] = 1;
    }
    if (has_bags(node_)) {
      offsets(operand(1));
      require(!node_.axes.empty(), "its bags need an axis");
      shape[node_.axes[0]] = node_.shape[node_.axes[0]];
    }
    require(shape == node_.shape, "its shape does not follow from its operand's");
  }

  // `source` is read at each position of `shape`, with the operands from `first` on as indices.
  void addressing(const Shape& source, const Shape& shape, std::size_t first) const {
    require(node_.axes.size() == source.size(), "it needs an entry in axes for each source axis");
    std::size_t next = first;
    for (std::size_t j = 0; j < source.size(); ++j) {
      const int axis = node_.axes[j];
      if (axis == -1 && node_.op == Op::view) {
        require(source[j] == 1, "it drops an axis whose size is not 1");
      } else if (axis == -1) {
        const Node& index = operand(next++);
        require(is_integer(index.dtype), "an index must be integers");
        require(index.shape == shape, "an index has another shape");
      } else {
        require(axis >= 0 && std::cmp_less(axis, shape.size()), "an axis is out of range");
        require(std::ranges::count(node_.axes, axis) == 1, "its axes must be distinct");
        const bool fits = !is_fixed(source[j]) || source[j] >= shape[axis];
        require(node_.op == Op::view ? source[j] == shape[axis] : fits,
                "its source does not fit its shape");
      }
    }
    require(next == node_.operands.size(), "it has too many operands");
    require(node_.op == Op::view || next != first, "it needs an index");
  }

  void read() const {
    require(operand(0).dtype == node_.dtype, "its dtype differs from its source's");
    addressing(operand(0).shape, node_.shape, 1);
  }

  void scatter() const {
    require(
        is_float(node_.dtype) && operand(0).dtype == node_.dtype && operand(1).dtype == node_.dtype,
        "it adds floats of one dtype");
    require(operand(0).shape == node_.shape, "its shape differs from its target's");
    addressing(node_.shape, operand(1).shape, 2);
  }

  void spread() const {
    require(node_.operands.size() == 2, "it has the wrong number of operands");
    require(node_.shape.size() == 1 && operand(0).shape.size() == 1 && is_integer(node_.dtype) &&
                operand(0).dtype == node_.dtype,
            "it spreads a vector of integers");
    offsets(operand(1));
  }

  const Graph& graph_;
  const Node& node_;
};

}  // namespace

void verify(const Graph& graph, const Node& node) { Verifier(graph, node).run(); }

}  // namespace keyrow::fuse
