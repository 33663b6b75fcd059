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
