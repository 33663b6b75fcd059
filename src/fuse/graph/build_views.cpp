// The builder's leaves, views and loads.
#include <algorithm>
#include <bit>
#include <numeric>

#include "fuse/graph/building.h"

namespace keyrow::fuse {
namespace {

Axes count_from(int first, int count) {
  Axes axes(count);
  std::ranges::iota(axes, first);
  return axes;
}

void require_graph(const Graph& graph, Op op, Value value) {
  if (value.graph != &graph) refuse(graph, op, "its operands are from different graphs");
}

}  // namespace

int from_front(const Graph& graph, Op op, int axis, int rank) {
  if (axis < -rank || axis >= rank) refuse(graph, op, "axis {} is not one of {}", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

Dim Value::dim(int axis) const { return shape()[from_front(*graph, Op::view, axis, rank())]; }

Value input(Graph& graph, Dtype dtype, Shape shape) {
  Dim next = graph.new_dim();
  for (Dim& dim : shape) dim = dim == any ? next-- : dim;
  return add(graph, {.op = Op::input, .dtype = dtype, .shape = std::move(shape)});
}

Value constant(Graph& graph, Dtype dtype, const Operand& number, const Shape& shape) {
  if (std::holds_alternative<Value>(number)) refuse(graph, Op::constant, "it takes a number");
  const auto* const real = std::get_if<double>(&number);
  const auto* const flag = std::get_if<bool>(&number);
  if (real != nullptr && !is_float(dtype)) {
    return cast(constant(graph, Dtype::float32, number, shape), dtype);
  }
  std::int64_t bits = real != nullptr   ? 0
                      : flag != nullptr ? std::int64_t{*flag}
                                        : std::get<std::int64_t>(number);
  if (is_float(dtype)) {
    bits = std::bit_cast<std::uint32_t>(real != nullptr ? static_cast<float>(*real)
                                                        : static_cast<float>(bits));
  }
  return add(graph, {.op = Op::constant, .dtype = dtype, .shape = shape, .number = bits});
}

Value iota(Graph& graph, Dim size, Dtype dtype) {
  return add(graph, {.op = Op::iota, .dtype = dtype, .shape = {size}});
}

Value positions(Value x, int axis) {
  axis = from_front(*x.graph, Op::iota, axis, x.rank());
  return view(iota(*x.graph, x.dim(axis), Dtype::int32), x.shape(), {axis});
}

Value size(Graph& graph, Dim dim) {
  return add(graph, {Op::size, Dtype::int64, {}, {iota(graph, dim).node}});
}

void output(Value value) { value.graph->add_output(value.node); }

Value view(Value x, const Shape& shape, Axes axes) {
  Graph& graph = *x.graph;
  Node node{Op::view, x.dtype(), shape, {x.node}, axes};
  verify(graph, node);
  if (const Node inner = graph[x.node]; inner.op == Op::constant) {
    return add(graph,
               {.op = Op::constant, .dtype = inner.dtype, .shape = shape, .number = inner.number});
  } else if (inner.op == Op::view) {
    node.operands = inner.operands;
    node.axes = inner.axes;
    for (int& axis : node.axes) axis = axis < 0 ? -1 : axes[axis];
  }
  const Value base{&graph, node.operands[0]};
  bool same = base.shape() == shape;
  for (int j = 0; same && j < base.rank(); ++j) same = node.axes[j] == j || shape[j] == 1;
  return same ? base : add(graph, std::move(node));
}

Value unsqueeze(Value x, int axis) {
  axis = from_front(*x.graph, Op::view, axis, x.rank() + 1);
  Shape shape = x.shape();
  shape.insert(shape.begin() + axis, 1);
  Axes axes = count_from(0, x.rank() + 1);
  axes.erase(axes.begin() + axis);
  return view(x, shape, axes);
}

Value squeeze(Value x, const Axes& axes) {
  Axes follows(x.rank());
  for (const int axis : axes) {
    x.graph->equate(x.dim(axis), 1);
    follows[from_front(*x.graph, Op::view, axis, x.rank())] = -1;
  }
  Shape shape;
  for (int j = 0; j < x.rank(); ++j) {
    if (follows[j] < 0) continue;
    follows[j] = static_cast<int>(shape.size());
    shape.push_back(x.dim(j));
  }
  return view(x, shape, follows);
}

Value permute(Value x, const Axes& order) {
  if (std::ssize(order) != x.rank()) refuse(*x.graph, Op::view, "the order must list each axis");
  Shape shape;
  Axes axes(order.size(), x.rank());
  for (const int axis : order) {
    axes[from_front(*x.graph, Op::view, axis, x.rank())] = static_cast<int>(shape.size());
    shape.push_back(x.dim(axis));
  }
  return view(x, shape, axes);
}

Value expand(Value x, const Shape& shape) {
  Axes axes = count_from(static_cast<int>(shape.size()) - x.rank(), x.rank());
  for (int j = 0; j < x.rank(); ++j) axes[j] = x.dim(j) == 1 ? -1 : axes[j];
  return view(x, shape, axes);
}

Shape broadcast(Op op, const std::vector<Value>& values) {
  Graph& graph = *values.front().graph;
  int rank = 0;
  for (const Value value : values) {
    require_graph(graph, op, value);
    rank = std::max(rank, value.rank());
  }
  const auto merged = [&](int axis) {
    Dim size = 1;
    for (const Value value : values) {
      if (value.rank() < -axis || value.dim(axis) == 1) continue;
      if (size != 1 && !graph.equate(size, value.dim(axis))) {
        refuse(graph, op, "cannot broadcast {} to size {} on axis {}", text(value.shape()), size,
               axis);
      }
      size = value.dim(axis);
    }
    return size;
  };
  for (int axis = -rank; axis < 0; ++axis) merged(axis);  // Which may rename any axis's size.
  Shape shape;
  for (int axis = -rank; axis < 0; ++axis) shape.push_back(merged(axis));
  return shape;
}

Value gather(Value source, int axis, Value index, Negative negative) {
  Graph& graph = *source.graph;
  require_graph(graph, Op::gather, index);
  if (index.rank() != source.rank()) refuse(graph, Op::gather, "source and index differ in rank");
  Axes axes = count_from(0, source.rank());
  axes[from_front(graph, Op::gather, axis, source.rank())] = -1;
  return add(graph, {Op::gather,
                     source.dtype(),
                     index.shape(),
                     {source.node, index.node},
                     axes,
                     negative == Negative::wraps ? 1 : 0});
}

Value take(Value source, const std::vector<Value>& indices, int axis, Negative negative) {
  Graph& graph = *source.graph;
  const auto count = static_cast<int>(indices.size());
  axis = from_front(graph, Op::gather, axis, source.rank());
  if (count == 0 || axis + count > source.rank()) {
    refuse(graph, Op::gather, "it cannot take {} indices from axis {} on", count, axis);
  }
  require_graph(graph, Op::gather, indices.front());
  const Shape picked = broadcast(Op::gather, indices);
  const auto rank = static_cast<int>(picked.size());

  Node node{.op = Op::gather, .dtype = source.dtype(), .operands = {source.node}};
  node.number = negative == Negative::wraps ? 1 : 0;
  for (int j = 0; j < source.rank(); ++j) {
    const bool indexed = j >= axis && j < axis + count;
    node.axes.push_back(indexed ? -1 : static_cast<int>(node.shape.size()));
    if (j == axis) node.shape.insert(node.shape.end(), picked.begin(), picked.end());
    if (!indexed) node.shape.push_back(source.dim(j));
  }
  if (node.shape.size() > max_rank) refuse(graph, Op::gather, "its rank is above 6");
  for (const Value index : indices) {
    node.operands.push_back(view(expand(index, picked), node.shape, count_from(axis, rank)).node);
  }
  return add(graph, std::move(node));
}

Value scatter_add(Value target, const Node& load, Value values) {
  Node node{Op::scatter_add, target.dtype(), target.shape(), load.operands, load.axes, load.number};
  node.operands[0] = values.node;
  node.operands.insert(node.operands.begin(), target.node);
  return add(*target.graph, std::move(node));
}

Value index_add(Value target, int axis, Value index, Value values) {
  const Value load = take(target, {index}, axis);
  broadcast(Op::scatter_add, {load, values});
  return scatter_add(target, Node((*target.graph)[load.node]), values);
}

Value spread_numbers(Value offsets, Dim bags, Dim size, bool covers) {
  Graph& graph = *offsets.graph;
  const Value from_one = iota(graph, bags) + 1;
  return add(graph, {Op::spread,
                     Dtype::int64,
                     {size},
                     {from_one.node, offsets.node},
                     {},
                     covers ? 1 : 0}) -
         1;
}

Value bag_numbers(Value starts, Dim size) {
  return spread_numbers(starts, starts.dim(0), size, true);
}

}  // namespace keyrow::fuse
