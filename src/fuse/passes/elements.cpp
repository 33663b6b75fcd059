#include "fuse/passes/elements.h"

#include <algorithm>

namespace keyrow::fuse {

Elements::Elements(Plan& plan)
    : buffers(plan.graph.nodes().size(), -1), plan_(plan), terms_(plan.terms) {
  for (int i = 0; i < std::ssize(plan.graph.inputs()); ++i) buffers[plan.graph.inputs()[i]] = i;
}

Expr Elements::read(int id, const Coordinates& at) {
  if (buffers[id] >= 0) return load(buffers[id], at);
  Expr& known = computed_[{id, at}];
  if (known == nullptr) known = compute(id, at);
  return known;
}

Expr Elements::load(int buffer, Coordinates at) {
  const Storage& storage = plan_.buffers[buffer];
  for (std::size_t j = 0; j < at.size(); ++j) {
    if (!has(storage.layout.varies, j)) at[j] = terms_.constant(0);
  }
  return terms_.make({Kind::load, computed_as(storage.dtype), buffer, std::move(at)});
}

Expr Elements::compute(int id, const Coordinates& at) {
  const Node& node = plan_.graph[id];
  if (is_elementwise(node.op)) return elementwise(id, at);
  if (node.op == Op::iota) return terms_.cast(at[0], node.dtype);
  if (node.op == Op::size) return terms_.size(plan_.graph[node.operands[0]].shape[0]);
  if (node.op == Op::constant) {
    if (is_float(node.dtype)) return terms_.constant(node.number, Dtype::float32);
    if (node.dtype == Dtype::boolean)
      return terms_.constant(node.number != 0 ? 1 : 0, Dtype::int32);
    return terms_.cast(terms_.constant(node.number), node.dtype);
  }

  const Coordinates from = address(id, at);
  Expr value = read(node.operands[0], from);
  if (node.op == Op::view) return value;
  // A source that is broadcast along the indexed axis ignores the index, which may still be bad.
  for (std::size_t j = 0; j < from.size(); ++j) {
    if (node.axes[j] >= 0 || contains(value, from[j])) continue;
    value = terms_.make({Kind::after, value->type, 0, {value, from[j]}});
  }
  return value;
}

Expr Elements::elementwise(int id, const Coordinates& at) {
  const Node& node = plan_.graph[id];
  std::vector<Expr> operands;
  operands.reserve(node.operands.size());
  for (const int operand : node.operands) operands.push_back(read(operand, at));
  if (node.op == Op::cast) return terms_.cast(operands[0], node.dtype);
  if (is_float(node.dtype) || is_comparison(node.op)) return terms_.apply(node.op, operands);

  const bool divides = node.op >= Op::remainder && node.op <= Op::trunc_divide;
  if (divides && (operands[1]->kind != Kind::constant || operands[1]->number == 0)) {
    operands[1] = check(Kind::nonzero, Check::divisor, id, {operands[1]});
  }
  const Expr value = terms_.apply(node.op, operands);
  return node.op >= Op::bitwise_and ? value : terms_.cast(value, node.dtype);
}

Coordinates Elements::address(int id, const Coordinates& at) {
  const Node& node = plan_.graph[id];
  const Shape& shape = plan_.graph[node.operands[0]].shape;
  auto index = node.operands.begin() + (node.op == Op::scatter_add ? 2 : 1);
  Coordinates address;
  for (std::size_t j = 0; j < shape.size(); ++j) {
    if (node.axes[j] >= 0 || node.op == Op::view) {
      address.push_back(node.axes[j] >= 0 ? at[node.axes[j]] : terms_.constant(0));
    } else {
      address.push_back(
          check(node.number == 1 ? Kind::wrapped : Kind::checked, Check::index, id,
                {terms_.cast(read(*index++, at), Dtype::int64), terms_.size(shape[j])}));
    }
  }
  return address;
}

Loop Elements::bag(int id, Expr number, Dim size) {
  const int offsets = plan_.graph[id].operands[1];
  const Expr one = terms_.constant(1);
  const Expr total = terms_.size(size);
  const auto of = [&](Op op, Expr a, Expr b) { return terms_.apply(op, {a, b}); };
  const auto offset = [&](Expr i) { return terms_.cast(read(offsets, {i}), Dtype::int64); };
  const auto at_most = [&](Expr value, Expr most) {
    return check(Kind::checked, Check::offsets, offsets, {value, of(Op::add, most, one)});
  };

  const Expr zero = terms_.constant(0);
  const Expr begin =
      at_most(offset(number), terms_.apply(Op::where, {of(Op::eq, number, zero), zero, total}));
  const Expr last = of(Op::sub, terms_.size(plan_.graph[offsets].shape[0]), one);
  const Expr next = offset(of(Op::minimum, of(Op::add, number, one), last));
  const Expr end = terms_.apply(Op::where, {of(Op::lt, number, last), next, total});
  return {size, begin,
          of(Op::add, begin, at_most(of(Op::sub, end, begin), of(Op::sub, total, begin)))};
}

Expr Elements::check(Kind kind, Check::What what, int id, std::vector<Expr> operands) {
  const auto [found, is_new] = checks_.try_emplace({id, what}, std::ssize(plan_.checks));
  if (is_new) plan_.checks.push_back({what, id});
  return terms_.make({kind, operands[0]->type, found->second, operands});
}

}  // namespace keyrow::fuse
