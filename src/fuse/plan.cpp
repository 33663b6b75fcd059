#include "fuse/plan.h"

#include <bit>

namespace keyrow::fuse {

std::vector<Expr> Nest::touched() const {
  std::vector<Expr> roots;
  for (const Loop& loop : loops) {
    if (loop.begin != nullptr) roots.insert(roots.end(), {loop.begin, loop.end});
  }
  for (const Write& write : writes) roots.insert(roots.end(), {write.value, write.target});
  return subexpressions(roots);
}

double Nest::work(std::span<const std::int64_t> numbers) const {
  Bits bags = 0;  // All bags together run over their loop's size once.
  for (const Loop& loop : loops) bags |= loop.begin != nullptr ? loop.begin->loops : 0;
  double total = cost;
  for (std::size_t i = 0; i < loops.size(); ++i) {
    if (!has(bags, i)) total *= static_cast<double>(size_at(loops[i].size, numbers));
  }
  return total;
}

std::int64_t evaluate(Expr e, std::span<const std::int64_t> numbers) {
  if (e->kind != Kind::operation) return e->kind == Kind::number ? numbers[e->number] : e->number;
  const std::int64_t a = evaluate(e->operands[0], numbers);
  const std::int64_t b = evaluate(e->operands[1], numbers);
  if (e->op == Op::trunc_divide) return a / b;
  std::int64_t result = 0;
  if (e->op == Op::add ? __builtin_add_overflow(a, b, &result)
                       : __builtin_mul_overflow(a, b, &result)) {
    fail("the inputs' sizes are too large for a kernel's loops");
  }
  return result;
}

Bits real_axes(const Shape& shape) {
  Bits axes = 0;
  for (std::size_t j = 0; j < shape.size(); ++j) axes |= shape[j] != 1 ? bit(j) : 0;
  return axes;
}

bool is_contiguous(const Plan& plan, Expr load, std::size_t loop) {
  const Layout& layout = plan.buffers[load->number].layout;
  if (!layout.unit || layout.varies == 0) return false;
  const std::size_t last = std::bit_width(layout.varies) - 1;
  for (std::size_t j = 0; j < last; ++j) {
    if (has(load->operands[j]->loops, loop)) return false;
  }
  return load->operands[last]->kind == Kind::counter && has(load->operands[last]->loops, loop);
}

}  // namespace keyrow::fuse
