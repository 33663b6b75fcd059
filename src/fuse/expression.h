// Scalar expressions of loop counters: what a node's element is, once views and loads are resolved.
#pragma once

#include <functional>
#include <set>

#include "fuse/graph/operations.h"

namespace keyrow::fuse {

// A set of axes or of loops, with a bit for each.
using Bits = std::uint32_t;
constexpr Bits bit(std::size_t i) { return Bits{1} << i; }
constexpr bool has(Bits set, std::size_t i) { return (set & bit(i)) != 0; }

enum class Kind : std::uint8_t {
  constant,   // `number`, as in a node.
  number,     // Run-time number `number`: a size or a stride.
  bound,      // Of a thread's part: the begin of shared loop `number` / 2, or if odd its end.
  counter,    // Of loop `number`.
  operation,  // `op` of the operands. A cast's `number` is the dtype that it rounds to.
  load,       // From buffer `number`, with an operand for each axis.
  checked,    // (value, limit): the value, which must be in [0, limit). `number` is the Check.
  wrapped,    // As checked, but a negative value counts from the limit.
  nonzero,    // (value), which must not be 0.
  after,      // (value, check): the value, which does not need the check, once that has passed.
  lane,       // (register): for emitters, the lane that loop `number` is at.
};

struct Term;
using Expr = const Term*;  // Equal terms have one address.

struct Term {
  Kind kind;
  Dtype type;  // int32, int64 or float32.
  std::int64_t number = 0;
  std::vector<Expr> operands;
  Op op = Op::input;
  Bits loops = 0;  // Those that it changes with.
  int height = 0;  // Above that of each operand.

  auto operator<=>(const Term&) const = default;
};

constexpr bool is_index_check(Expr e) {
  return e->kind == Kind::checked || e->kind == Kind::wrapped;
}

// A check leaves a loop's counter as it is.
constexpr Expr as_counter(Expr e) {
  if (is_index_check(e)) e = e->operands[0];
  return e->kind == Kind::counter ? e : nullptr;
}

// Owns terms, and folds the trivial ones.
class Terms {
 public:
  Expr make(Term term);

  Expr constant(std::int64_t number, Dtype type = Dtype::int64) {
    return make({Kind::constant, type, number});
  }
  Expr number(std::int64_t slot) { return make({Kind::number, Dtype::int64, slot}); }
  Expr size(Dim dim) { return is_fixed(dim) ? constant(dim) : number(number_of(dim)); }
  Expr counter(std::int64_t loop) { return make({Kind::counter, Dtype::int64, loop}); }
  Expr begin(std::int64_t loop) { return make({Kind::bound, Dtype::int64, 2 * loop}); }
  Expr end(std::int64_t loop) { return make({Kind::bound, Dtype::int64, (2 * loop) + 1}); }
  Expr apply(Op op, std::vector<Expr> operands);
  Expr cast(Expr e, Dtype dtype);

  // `e`, with each subexpression for which `replace` is not null replaced by that.
  Expr rewrite(Expr e, const std::function<Expr(Expr)>& replace);

 private:
  std::set<Term> terms_;
};

bool contains(Expr whole, Expr part);

// Each distinct subexpression of the roots, operands first.
std::vector<Expr> subexpressions(const std::vector<Expr>& roots);

}  // namespace keyrow::fuse
