// Adds nodes to a Graph with PyTorch's rules for broadcasting, type promotion and negative axes.
#pragma once

#include <concepts>
#include <optional>
#include <variant>

#include "keyrow/fuse/graph.h"

namespace keyrow::fuse {

// A node of a graph, which must stay in place while the value is in use.
struct Value {
  Graph* graph;
  int node;

  [[nodiscard]] Dtype dtype() const { return (*graph)[node].dtype; }
  [[nodiscard]] Shape shape() const { return (*graph)[node].shape; }
  [[nodiscard]] int rank() const { return static_cast<int>(shape().size()); }
  // Good until the graph next equates sizes, as any operation with two operands may.
  [[nodiscard]] Dim dim(int axis) const;
};

// A value, or a number that takes its type from the other operands.
struct Operand : std::variant<Value, bool, std::int64_t, double> {
  Operand(Value value) : variant(value) {}
  Operand(bool flag) : variant(flag) {}
  Operand(std::integral auto number) : variant(static_cast<std::int64_t>(number)) {}
  Operand(std::floating_point auto number) : variant(static_cast<double>(number)) {}
};

// In the shape of an input: a size that may change from call to call. Only a fixed 1 broadcasts.
inline constexpr Dim any = INT64_MIN;

// Adds the graph's next input.
Value input(Graph& graph, Dtype dtype, Shape shape);
// torch.full.
Value constant(Graph& graph, Dtype dtype, const Operand& number, const Shape& shape = {});
// torch.arange.
Value iota(Graph& graph, Dim size, Dtype dtype = Dtype::int64);
// A size as an int64 with no axes.
Value size(Graph& graph, Dim dim);
// Makes a value its graph's next output.
void output(Value value);

// torch.unsqueeze.
Value unsqueeze(Value x, int axis);
// torch.squeeze.
Value squeeze(Value x, const Axes& axes);
// torch.permute.
Value permute(Value x, const Axes& order);
// Tensor.expand.
Value expand(Value x, const Shape& shape);

// Whether a negative index counts from the end, or is an error.
enum class Negative : std::uint8_t { fails, wraps };

// torch.gather.
Value gather(Value source, int axis, Value index, Negative negative = Negative::fails);
// source[indices...] on the neighbouring axes from `axis` on. The indices broadcast together.
Value take(Value source, const std::vector<Value>& indices, int axis = 0,
           Negative negative = Negative::fails);

// torch.index_add: `target`, with `values` added where take(target, {index}, axis) would read.
Value index_add(Value target, int axis, Value index, Value values);

// Any elementwise operation but cast.
Value elementwise(Op op, const std::vector<Operand>& operands);
// Tensor.to.
Value cast(Value x, Dtype dtype);

// The axes are dropped unless `keep` is set. Integers are summed and multiplied in int64.
Value reduce(Op op, Value x, const Axes& axes, bool keep = false);
// torch.mean.
Value mean(Value x, const Axes& axes, bool keep = false);
// torch.softmax.
Value softmax(Value x, int axis);
// torch.log_softmax.
Value log_softmax(Value x, int axis);
// The position of the first element along `axis` that equals `extreme`, which kept that axis.
Value position_of(Value extreme, Value x, int axis);

// Bag b is x[offsets[b] : offsets[b + 1]], or runs to the end of x if there is no such offset.
// The number of bags defaults to that of the offsets. An empty bag gives zeros, or ones for prod.
Value reduce_bags(Op op, Value x, Value offsets, std::optional<Dim> bags = {});
// The mean of each such bag.
Value mean_bags(Value x, Value offsets, std::optional<Dim> bags = {});
// torch.segment_reduce: as reduce_bags, but the maximum of an empty bag is the lowest value.
Value reduce_segments(Op op, Value x, Value offsets, Dim bags);
// For each of `size` positions the number of its bag, as torch.repeat_interleave gives. On the CPU,
// all work along such positions is then done bag by bag, while a bag's rows are in the cache.
Value bag_numbers(Value starts, Dim size);

inline Value operator-(Value x) { return elementwise(Op::neg, {x}); }
inline Value operator+(const Operand& a, const Operand& b) { return elementwise(Op::add, {a, b}); }
inline Value operator-(const Operand& a, const Operand& b) { return elementwise(Op::sub, {a, b}); }
inline Value operator*(const Operand& a, const Operand& b) { return elementwise(Op::mul, {a, b}); }
inline Value operator/(const Operand& a, const Operand& b) { return elementwise(Op::div, {a, b}); }
inline Value operator&(const Operand& a, const Operand& b) {
  return elementwise(Op::bitwise_and, {a, b});
}
inline Value operator|(const Operand& a, const Operand& b) {
  return elementwise(Op::bitwise_or, {a, b});
}
inline Value operator<(const Operand& a, const Operand& b) { return elementwise(Op::lt, {a, b}); }
inline Value operator>(const Operand& a, const Operand& b) { return b < a; }
inline Value operator<=(const Operand& a, const Operand& b) { return elementwise(Op::le, {a, b}); }
inline Value operator>=(const Operand& a, const Operand& b) { return b <= a; }
// torch.eq.
inline Value eq(const Operand& a, const Operand& b) { return elementwise(Op::eq, {a, b}); }
// torch.ne.
inline Value ne(const Operand& a, const Operand& b) { return elementwise(Op::ne, {a, b}); }
// torch.clamp.
inline Value clamp(Value x, const Operand& low, const Operand& high) {
  return elementwise(Op::minimum, {elementwise(Op::maximum, {x, low}), high});
}
// torch.where.
inline Value where(Value condition, const Operand& a, const Operand& b) {
  return elementwise(Op::where, {condition, a, b});
}

}  // namespace keyrow::fuse
