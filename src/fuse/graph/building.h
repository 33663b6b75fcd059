// What the builder's files, the gradient and the passes share when they add nodes.
#pragma once

#include "fuse/graph/operations.h"
#include "keyrow/fuse/builder.h"

namespace keyrow::fuse {

inline Value add(Graph& graph, Node node) { return {&graph, graph.add(std::move(node))}; }

// Fails at the node that would come next.
template <class... Args>
[[noreturn]] void refuse(const Graph& graph, Op op, std::format_string<const Args&...> format,
                         const Args&... args) {
  fail_at(graph.nodes().size(), op, format, args...);
}

// `axis`, counted from the front of `rank` axes.
int from_front(const Graph& graph, Op op, int axis, int rank);

// Op::view, with chains of views folded into one.
Value view(Value x, const Shape& shape, Axes axes);

// `target`, with `values` added where the gather `load` would read it.
Value scatter_add(Value target, const Node& load, Value values);

// For each of `size` positions the number of its bag, or -1 if it is in none.
Value spread_numbers(Value offsets, Dim bags, Dim size, bool covers = false);

// The shape that all values expand to, once the sizes that must agree have been equated.
Shape broadcast(Op op, const std::vector<Value>& values);

// The position of each element of x along `axis`, as int32.
Value positions(Value x, int axis);

// The reduction as the graph has it: `axes` stay, and an empty bag gives the neutral value.
Value reduction(Op op, Value x, const Axes& axes, std::optional<Value> offsets = {}, Dim bags = 1);

}  // namespace keyrow::fuse
