#include "fuse/expression.h"

#include <algorithm>
#include <map>

namespace keyrow::fuse {
namespace {

// The operand that an integer operation leaves as it is, or null.
Expr unchanged(Op op, Expr a, Expr b) {
  const auto is = [](Expr e, std::int64_t number) {
    return e->kind == Kind::constant && e->number == number;
  };
  if ((op == Op::add || op == Op::sub) && is(b, 0)) return a;
  if (op == Op::add && is(a, 0)) return b;
  if (op == Op::mul && (is(b, 1) || is(a, 0))) return a;
  if (op == Op::mul && (is(a, 1) || is(b, 0))) return b;
  return nullptr;
}

}  // namespace

Expr Terms::make(Term term) {
  term.loops = term.kind == Kind::counter || term.kind == Kind::lane ? bit(term.number) : 0;
  term.height = 0;
  for (const Expr operand : term.operands) {
    term.loops |= operand->loops;
    term.height = std::max(term.height, operand->height + 1);
  }
  return &*terms_.insert(std::move(term)).first;
}

Expr Terms::apply(Op op, std::vector<Expr> operands) {
  const Expr last = operands.back();
  if (op == Op::detach || (op == Op::where && operands[1] == last)) return last;
  if (!is_float(last->type)) {
    if (const Expr same = unchanged(op, operands.front(), last)) return same;
  }
  const Dtype type = is_comparison(op) ? Dtype::int32 : last->type;
  return make({Kind::operation, type, 0, std::move(operands), op});
}

Expr Terms::cast(Expr e, Dtype dtype) {
  const Dtype type = computed_as(dtype);
  const auto step = [&](Dtype to) {
    e = make({Kind::operation, type, static_cast<std::int64_t>(to), {e}, Op::cast});
  };
  if (dtype == Dtype::boolean) return apply(Op::ne, {e, constant(0, e->type)});
  if (e->kind == Kind::constant && !is_float(e->type) && !is_float(dtype)) {
    e = constant(type == Dtype::int32 ? static_cast<std::int32_t>(e->number) : e->number, type);
  }
  if (e->type != type) step(type);
  if (dtype == type) return e;
  if (is_float(dtype)) {
    step(dtype);
    return e;
  }
  // A narrow integer is held in a wide one, so it must be wrapped by hand.
  const auto range = static_cast<std::int64_t>(1ULL << (8 * size_of(dtype)));
  e = apply(Op::bitwise_and, {e, constant(range - 1, type)});
  if (dtype == Dtype::uint8 || dtype == Dtype::uint32) return e;
  const Expr sign = constant(range / 2, type);
  return apply(Op::sub, {apply(Op::bitwise_xor, {e, sign}), sign});
}

Expr Terms::rewrite(Expr e, const std::function<Expr(Expr)>& replace) {
  std::map<Expr, Expr> done;
  const auto visit = [&](const auto& self, Expr old) -> Expr {
    Expr& result = done[old];
    if (result == nullptr) result = replace(old);
    if (result == nullptr) {
      Term term = *old;
      for (Expr& operand : term.operands) operand = self(self, operand);
      result = make(std::move(term));
    }
    return result;
  };
  return visit(visit, e);
}

bool contains(Expr whole, Expr part) {
  std::set<Expr> seen;
  const auto visit = [&](const auto& self, Expr e) -> bool {
    if (e->height <= part->height || !seen.insert(e).second) return e == part;
    return std::ranges::any_of(e->operands, [&](Expr operand) { return self(self, operand); });
  };
  return visit(visit, whole);
}

std::vector<Expr> subexpressions(const std::vector<Expr>& roots) {
  std::vector<Expr> order;
  std::set<Expr> seen;
  const auto visit = [&](const auto& self, Expr e) -> void {
    if (!seen.insert(e).second) return;
    for (const Expr operand : e->operands) self(self, operand);
    order.push_back(e);
  };
  for (const Expr root : roots) visit(visit, root);
  return order;
}

}  // namespace keyrow::fuse
