// Facts about operations and types, and the errors that name a node.
#pragma once

#include "keyrow/device.h"
#include "keyrow/fuse/graph.h"
#include "runtime/error.h"

namespace keyrow::fuse {

// The operand types that an elementwise operation takes.
enum class Takes : std::uint8_t { all, numbers, floats, integers, bits };

struct OpFacts {
  std::string_view name;
  std::size_t arity = 0;  // Of an elementwise operation.
  Takes takes = Takes::all;
  int cost = 1;  // Roughly, in additions.
};

const OpFacts& facts(Op op);

constexpr bool is_reduction(Op op) { return op >= Op::sum && op <= Op::first_min; }
constexpr bool is_extreme(Op op) { return op >= Op::max && op <= Op::first_min; }
constexpr bool is_elementwise(Op op) { return op >= Op::cast; }
constexpr bool is_comparison(Op op) { return op >= Op::eq && op <= Op::le; }
inline bool has_bags(const Node& node) {
  return is_reduction(node.op) && node.operands.size() == 2;
}
inline bool covers(const Node& node) { return node.op == Op::spread && node.number == 1; }

constexpr bool is_float(Dtype dtype) { return dtype >= Dtype::float16; }
constexpr bool is_integer(Dtype dtype) { return dtype != Dtype::boolean && !is_float(dtype); }

// The type that holds a value while a kernel computes with it.
constexpr Dtype computed_as(Dtype dtype) {
  if (is_float(dtype)) return Dtype::float32;
  return dtype <= Dtype::int32 ? Dtype::int32 : Dtype::int64;
}

constexpr bool is_fixed(Dim dim) { return dim >= 0; }

// As in a graph's text.
std::string text(const Shape& shape);
std::string text(const Node& node);

inline std::string text(Device device) {
  return device.is_gpu() ? "cuda:" + std::to_string(device.gpu) : "the CPU";
}

// For each node, how many operands and outputs name it.
std::vector<int> count_uses(const Graph& graph);

// Throws unless the node is right for the graph that it is about to join.
void verify(const Graph& graph, const Node& node);

template <class... Args>
[[noreturn]] void fail_at(std::size_t node, Op op, std::format_string<const Args&...> format,
                          const Args&... args) {
  fail("node %{} ({}): {}", node, name(op), formatted(format, args...));
}

}  // namespace keyrow::fuse
