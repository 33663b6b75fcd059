// Each buffer's own place decides how it is allocated and addressed. No flag speaks for a whole
// stage, whose inputs may be in memory while its results are in tiles.
#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include "fuse/passes/passes.h"

namespace keyrow::fuse {
namespace {

void find_lifetimes(Plan& plan) {
  for (Storage& buffer : plan.buffers) buffer.first_stage = std::numeric_limits<std::size_t>::max();
  for (std::size_t s = 0; s < plan.stages.size(); ++s) {
    const auto use = [&](std::int64_t number) {
      Storage& buffer = plan.buffers[number];
      buffer.first_stage = std::min(buffer.first_stage, s);
      buffer.last_stage = s;
    };
    for (const Nest& nest : plan.stages[s].nests) {
      for (const Expr e : nest.touched()) {
        if (e->kind == Kind::load) use(e->number);
      }
    }
    if (const auto& sort = plan.stages[s].sort) {
      use(sort->sorted_keys);
      use(sort->sorted_values);
    }
  }
}

// A workspace that one stage both writes and uses up drops the axes of that stage's shared loops.
void make_tile(Storage& buffer, const Stage& stage, Expr target) {
  if (buffer.place != Place::workspace || stage.nests.size() == 1 ||
      buffer.first_stage != buffer.last_stage) {
    return;
  }
  Bits dropped = 0;
  for (std::size_t j = 0; j < target->operands.size(); ++j) {
    const Expr at = target->operands[j];
    if (at->kind == Kind::counter && at->loops < bit(stage.shared)) dropped |= bit(j);
  }
  if (dropped == 0) return;  // Each bag writes its own positions of it.
  // Each turn clears such a tile, so no two turns may share its elements.
  if (buffer.zeroed && std::cmp_not_equal(std::popcount(dropped), stage.shared)) return;
  buffer.dropped = dropped;
  buffer.place = dropped == buffer.layout.varies && !buffer.zeroed ? Place::registers : Place::tile;
}

// Strides come from the buffer as it is stored: from the axes that it has, in its own elements.
void set_strides(Storage& buffer, Terms& terms, std::int64_t& slot) {
  buffer.strides.assign(buffer.shape.size(), terms.constant(0));
  Expr dense = terms.constant(1);
  bool implied = buffer.layout.unit;
  for (std::size_t j = buffer.shape.size(); j-- > 0;) {
    if (!has(buffer.layout.varies & ~buffer.dropped, j)) continue;
    buffer.strides[j] = implied ? dense : terms.number(slot++);
    dense = terms.apply(Op::mul, {dense, terms.size(buffer.shape[j])});
    implied = buffer.layout.compact;
  }
  buffer.elements = dense;
}

}  // namespace

void plan_buffers(Plan& plan) {
  find_lifetimes(plan);
  for (const Stage& stage : plan.stages) {
    if (plan.device.is_gpu()) break;  // A team's threads pass values through workspaces.
    for (const Nest& nest : stage.nests) {
      for (const Write& write : nest.writes) {
        make_tile(plan.buffers[write.target->number], stage, write.target);
      }
    }
  }
  auto slot = static_cast<std::int64_t>(plan.graph.dim_count() + plan.derived_sizes.size());
  for (Storage& buffer : plan.buffers) {
    set_strides(buffer, plan.terms, slot);
    constexpr const char* homes[] = {"", "its output", "a workspace", "a scratch tile",
                                     "a register"};
    if (buffer.place == Place::input) continue;
    plan.note("%{} is written to {}", buffer.node, homes[static_cast<int>(buffer.place)]);
  }
  plan.number_count = slot;
}

}  // namespace keyrow::fuse
