// The builder's elementwise operations and reductions.
#include <algorithm>
#include <cmath>
#include <span>

#include "fuse/graph/building.h"

namespace keyrow::fuse {
namespace {

int category(Dtype dtype) { return is_float(dtype) ? 2 : is_integer(dtype) ? 1 : 0; }

Dtype join(Dtype a, Dtype b) {
  const auto [low, high] = std::minmax(a, b);
  if (low == Dtype::uint8 && high == Dtype::int8) return Dtype::int16;
  if (low == Dtype::float16 && high == Dtype::bfloat16) return Dtype::float32;
  return high == Dtype::uint32 ? Dtype::int64 : high;
}

// Values with axes come first, then those without, then numbers. A later tier counts only if it
// is of a higher category.
Dtype promoted(std::span<const Operand> operands) {
  constexpr Dtype of_number[] = {{}, Dtype::boolean, Dtype::int64, Dtype::float32};
  std::optional<Dtype> tiers[3];
  for (const Operand& operand : operands) {
    const auto* const value = std::get_if<Value>(&operand);
    const Dtype dtype = value != nullptr ? value->dtype() : of_number[operand.index()];
    auto& tier = tiers[value == nullptr ? 2 : value->rank() == 0 ? 1 : 0];
    tier = join(tier.value_or(dtype), dtype);
  }
  Dtype dtype = Dtype::boolean;
  for (const auto& tier : tiers) dtype = tier && category(*tier) > category(dtype) ? *tier : dtype;
  return dtype;
}

// PyTorch takes these powers by other means, and their edge cases differ from pow's.
std::optional<Value> simple_power(const Operand& base, const Operand& exponent, Dtype dtype) {
  const auto* const value = std::get_if<Value>(&base);
  const auto* const whole = std::get_if<std::int64_t>(&exponent);
  const auto* const real = std::get_if<double>(&exponent);
  if (value == nullptr || (whole == nullptr && real == nullptr)) return {};
  const double power = real != nullptr ? *real : static_cast<double>(*whole);
  const Value x = cast(*value, dtype);
  if (power == 1) return x;
  if (power == 2) return x * x;
  if (power == 3) return x * x * x;
  if (!is_float(dtype)) return {};
  if (power == 0.5) return elementwise(Op::sqrt, {x});
  if (power == -0.5) return 1 / elementwise(Op::sqrt, {x});
  if (power == -1) return 1 / x;
  if (power == -2) return 1 / (x * x);
  return {};
}

Node reduction_node(Op op, Value x, const Axes& axes) {
  if (!is_reduction(op)) refuse(*x.graph, op, "it is not a reduction");
  Node node{op, x.dtype(), x.shape(), {x.node}, axes};
  for (int& axis : node.axes) {
    axis = from_front(*x.graph, op, axis, x.rank());
    node.shape[axis] = 1;
  }
  std::ranges::sort(node.axes);
  return node;
}

// So that no exponential overflows.
Value below_peak(Value x, int axis) {
  return x - elementwise(Op::detach, {reduction(Op::max, x, {axis})});
}

Value accumulable(Op op, Value x) {
  return is_extreme(op) || is_float(x.dtype()) ? x : cast(x, Dtype::int64);
}

// In float32, because a count may be too large for 16 bits.
Value average(Value x, Value total, Value count) {
  if (!is_float(x.dtype())) refuse(*x.graph, Op::sum, "a mean takes floats only");
  return cast(cast(total, Dtype::float32) / count, x.dtype());
}

// Whether a number is one of the usual few that each float type holds exactly.
bool is_plain(const Operand& number) {
  const auto* const real = std::get_if<double>(&number);
  const auto* const whole = std::get_if<std::int64_t>(&number);
  const double size = std::abs(real != nullptr    ? *real
                               : whole != nullptr ? static_cast<double>(*whole)
                                                  : 0);
  return std::isinf(size) || (size <= 256 && size == std::floor(size));
}

// How many elements each bag has, in a shape that broadcasts with the bags' results.
Value bag_sizes(Value x, Value offsets, std::optional<Dim> bags) {
  Shape shape(x.rank(), 1);
  shape[0] = x.dim(0);
  const Value ones = constant(*x.graph, Dtype::int32, 1, shape);
  return reduction(Op::sum, ones, {0}, offsets, bags ? *bags : offsets.dim(0));
}

}  // namespace

Value cast(Value x, Dtype dtype) {
  return x.dtype() == dtype ? x : add(*x.graph, {Op::cast, dtype, x.shape(), {x.node}});
}

Value elementwise(Op op, const std::vector<Operand>& operands) {
  std::vector<Value> values;
  for (const Operand& operand : operands) {
    if (const auto* const value = std::get_if<Value>(&operand)) values.push_back(*value);
  }
  if (values.empty()) fail("{} needs an operand that is a value of a graph", name(op));
  Graph& graph = *values.front().graph;
  if (!is_elementwise(op) || op == Op::cast) refuse(graph, op, "it is not elementwise");
  if (operands.size() != facts(op).arity) {
    refuse(graph, op, "it takes {} operands", facts(op).arity);
  }

  const std::size_t conditions = op == Op::where ? 1 : 0;
  Dtype dtype = promoted(std::span(operands).subspan(conditions));
  if (op == Op::pow) {
    if (const auto power = simple_power(operands[0], operands[1], dtype)) return *power;
  } else if (facts(op).takes == Takes::floats && !is_float(dtype)) {
    if (op == Op::floor) return values.front();
    if (op == Op::relu) return elementwise(Op::maximum, {values.front(), 0});
    dtype = Dtype::float32;
  }

  Node node{op, is_comparison(op) ? Dtype::boolean : dtype, broadcast(op, values)};
  // Arithmetic on 16-bit floats sees a number in full, as PyTorch's does.
  const bool rounds = is_float(dtype) && (op < Op::add || op > Op::pow);
  for (const Operand& operand : operands) {
    const bool condition = node.operands.size() < conditions;
    const auto* const given = std::get_if<Value>(&operand);
    const Dtype exact = rounds && !is_plain(operand) ? Dtype::float32 : dtype;
    const Value value = given != nullptr ? *given : constant(graph, exact, operand);
    node.operands.push_back(expand(condition ? value : cast(value, dtype), node.shape).node);
  }
  return add(graph, std::move(node));
}

Value reduction(Op op, Value x, const Axes& axes, std::optional<Value> offsets, Dim bags) {
  Node node = reduction_node(op, x, axes);
  if (offsets) {
    if (offsets->graph != x.graph) refuse(*x.graph, op, "its operands are from different graphs");
    node.operands.push_back(offsets->node);
    node.shape[node.axes.front()] = bags;
  }
  return add(*x.graph, std::move(node));
}

Value reduce(Op op, Value x, const Axes& axes, bool keep) {
  Node node = reduction_node(op, accumulable(op, x), axes);
  node.number = is_extreme(op) ? 1 : 0;
  const Value kept = add(*x.graph, std::move(node));
  return keep ? kept : squeeze(kept, axes);
}

Value mean(Value x, const Axes& axes, bool keep) {
  Value count = constant(*x.graph, Dtype::int64, 1);
  for (const int axis : axes) count = count * size(*x.graph, x.dim(axis));
  return average(x, reduce(Op::sum, x, axes, keep), count);
}

Value softmax(Value x, int axis) {
  const Value weights = elementwise(Op::exp, {below_peak(x, axis)});
  return weights / reduction(Op::sum, weights, {axis});
}

Value log_softmax(Value x, int axis) {
  const Value shifted = below_peak(x, axis);
  return shifted -
         elementwise(Op::log, {reduction(Op::sum, elementwise(Op::exp, {shifted}), {axis})});
}

Value position_of(Value extreme, Value x, int axis) {
  const Value matches = eq(x, extreme) | ne(x, x);
  return reduction(Op::min, where(matches, positions(x, axis), INT32_MAX), {axis});
}

Value reduce_bags(Op op, Value x, Value offsets, std::optional<Dim> bags) {
  const Value result = reduce_segments(op, x, offsets, bags ? *bags : offsets.dim(0));
  return is_extreme(op) ? where(bag_sizes(x, offsets, bags) > 0, result, false) : result;
}

Value reduce_segments(Op op, Value x, Value offsets, Dim bags) {
  return reduction(op, accumulable(op, x), {0}, offsets, bags);
}

Value mean_bags(Value x, Value offsets, std::optional<Dim> bags) {
  const Value sizes = elementwise(Op::maximum, {bag_sizes(x, offsets, bags), 1});
  return average(x, reduce_bags(Op::sum, x, offsets, bags), sizes);
}

}  // namespace keyrow::fuse
