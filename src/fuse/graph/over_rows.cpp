#include "fuse/graph/building.h"

namespace keyrow::fuse {
namespace {

Value shifted_right(const Operand& x, const Operand& bits) {
  return elementwise(Op::shift_right, {x, bits});
}

// E4M3 is a whole number of 2^-10.
Value from_float8(Value bits) {
  const Value exponent = shifted_right(bits, 3) & 15;
  const Value mantissa = where(exponent > 0, (bits & 7) + 8, bits & 7);
  const Value size =
      elementwise(Op::shift_left, {mantissa, elementwise(Op::maximum, {exponent, 1})});
  return cast(where(bits > 127, -size, size), Dtype::float32) * 0x1p-10;
}

// Adds the arrays of such rows to the graph's inputs.
Value dequantised(Value numbers, Dim dim, Codes codes) {
  Graph& graph = *numbers.graph;
  const Value by_column = unsqueeze(numbers, numbers.rank());
  const Value code = [&] {
    if (codes == Codes::int4) {
      const Value words = input(graph, Dtype::int32, {any, (dim + 7) / 8});
      const Value column = iota(graph, dim, Dtype::int32);
      const Value word = take(words, {by_column, shifted_right(column, 3)});
      return shifted_right(word, (column & 7) * 4) & 15;
    }
    const Value bytes = cast(take(input(graph, Dtype::uint8, {any, dim}), {numbers}), Dtype::int32);
    return codes == Codes::float8 ? from_float8(bytes) : bytes;
  }();
  const Value scale = take(input(graph, Dtype::float32, {any}), {by_column});
  const Value offset = take(input(graph, Dtype::float32, {any}), {by_column});
  return (cast(code, Dtype::float32) * scale) + offset;
}

// Adds the arrays that hold rows to the graph's inputs.
Value rows_at(Value numbers, Dim dim, std::variant<Dtype, Codes> stored) {
  if (const auto* const codes = std::get_if<Codes>(&stored))
    return dequantised(numbers, dim, *codes);
  return take(input(*numbers.graph, std::get<Dtype>(stored), {any, dim}), {numbers});
}

// Adds the bags' arrays to the graph's inputs, and then those of the rows.
Value pooled(Value numbers, const Shape& shape, std::variant<Dtype, Codes> stored,
             const Bags& bags) {
  Graph& graph = *numbers.graph;
  std::optional<Value> offsets;
  std::optional<Value> weights;
  if (bags.ragged) offsets = input(graph, Dtype::int64, {any});
  if (bags.weighted) weights = input(graph, Dtype::float32, numbers.shape());
  const auto sum = [&](Value x) {
    return offsets ? reduction(Op::sum, x, {0}, offsets, shape[0]) : reduce(Op::sum, x, {1});
  };
  const Value real = ne(numbers, bags.padding);
  Value rows = cast(rows_at(numbers, shape[1], stored), Dtype::float32);
  if (weights) rows = rows * unsqueeze(where(real, *weights, 0), -1);
  if (!bags.mean) return sum(rows);
  const Value count = sum(cast(unsqueeze(real, -1), Dtype::float32));
  return sum(rows) / elementwise(Op::maximum, {count, 1});
}

}  // namespace

Graph over_rows(const Graph& graph, std::variant<Dtype, Codes> stored,
                const std::optional<Bags>& bags) {
  const Graph old = graph.pruned(graph.outputs());  // Which has its inputs first.
  const std::size_t inputs = old.inputs().size();
  if (inputs == 0 || old[0].shape.empty() || !is_fixed(old[0].shape.back())) {
    fail("the graph's first input must be rows of a fixed length");
  }
  if (bags && old[0].shape.size() != 2) fail("pooled rows must have two axes");

  // The keys of bags have a size of their own. Sizes are numbered as the inputs bring them.
  Graph result;
  std::map<Dim, Dim> sizes;
  const auto renamed = [&](Shape shape) {
    Dim next = result.new_dim();
    for (Dim& dim : shape) {
      if (is_fixed(dim)) continue;
      const auto [found, is_new] = sizes.try_emplace(dim, next);
      next -= is_new ? 1 : 0;
      dim = found->second;
    }
    return shape;
  };
  const Shape& shape = old[0].shape;
  const bool ragged = bags && bags->ragged;
  Shape keys = ragged ? Shape{} : renamed({shape.begin(), shape.end() - 1});
  if (bags) keys.push_back(dim_numbered(std::ssize(sizes)));
  const Value numbers = input(result, Dtype::uint32, keys);

  std::vector<int> ids;
  for (Node node : old.nodes()) {
    if (!ids.empty()) node.shape = renamed(node.shape);
    for (int& operand : node.operands) operand = ids[operand];
    ids.push_back(ids.empty() ? numbers.node : result.add(std::move(node)));
    if (ids.size() != inputs) continue;
    if (ragged) input(result, Dtype::boolean, renamed({shape[0], 0}));
    const Value rows = bags ? pooled(numbers, renamed(shape), stored, *bags)
                            : rows_at(numbers, shape.back(), stored);
    ids[0] = cast(rows, old[0].dtype).node;
  }
  for (const int output : old.outputs()) result.add_output(ids[output]);
  return result;
}

}  // namespace keyrow::fuse
