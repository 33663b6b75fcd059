// A nest may join a stage if each element that it reads from that stage was written in the same
// turn of the shared loops. Then no thread needs another's work, and the value needs only a tile.
#include <algorithm>

#include "fuse/passes/passes.h"

namespace keyrow::fuse {
namespace {

// On a GPU one warp at most runs a turn of a stage with several nests, so the turn must be short.
constexpr double most_elements_of_a_team = 1 << 15;

// The loops that stay outside of the row's.
std::size_t outer_loops(const Nest& nest) { return std::min(nest.independent, nest.row); }

// The element that `earlier` writes of the buffer that `e` touches, or null.
Expr written(const Nest& earlier, Expr e) {
  for (const Write& write : earlier.writes) {
    if (e->kind == Kind::load && write.target->number == e->number) return write.target;
  }
  return nullptr;
}

bool needs(const std::vector<Expr>& terms, const Nest& earlier) {
  return std::ranges::any_of(terms, [&](Expr e) { return written(earlier, e) != nullptr; });
}

bool needs(const std::vector<Expr>& terms, const Stage& stage) {
  return std::ranges::any_of(stage.nests, [&](const Nest& nest) { return needs(terms, nest); });
}

bool same_turn(Expr read, Expr write, std::size_t loop) {
  for (std::size_t j = 0; j < write->operands.size(); ++j) {
    const Expr at = write->operands[j];
    if (at->kind == Kind::counter && has(at->loops, loop)) return read->operands[j] == at;
  }
  return false;
}

// How many loops the nest can share with the stage.
std::size_t shareable(const Stage& stage, const Nest& nest, const std::vector<Expr>& terms) {
  std::size_t count = 0;
  for (; count < std::min(stage.shared, outer_loops(nest)); ++count) {
    if (nest.loops[count] != stage.nests[0].loops[count]) break;
    for (const Nest& earlier : stage.nests) {
      for (const Expr e : terms) {
        const Expr write = written(earlier, e);
        if (write != nullptr && !same_turn(e, write, count)) return count;
      }
    }
  }
  return count;
}

// Rows can be fetched ahead only if their indices are known ahead.
bool indexes_rows_by(const Stage& stage, const Nest& nest, std::vector<Expr> terms) {
  std::erase_if(terms, [&](Expr e) {
    return !is_index_check(e) || !nest.has_row() || has(e->loops, nest.row);
  });
  return needs(subexpressions(terms), stage);
}

// Into the last nest, where the two can share what they compute.
bool merge(Stage& stage, const Nest& nest, const std::vector<Expr>& terms) {
  Nest& last = stage.nests.back();
  if (last.loops != nest.loops || last.kept != nest.kept || last.row != nest.row ||
      last.scatters() || nest.scatters() || needs(terms, last)) {
    return false;
  }
  last.writes.push_back(nest.writes[0]);
  last.cost += nest.cost;
  return true;
}

bool suits_a_team(const Nest& nest, std::size_t shared, std::span<const std::int64_t> sizes) {
  const auto size = [&](const Loop& loop) {
    return static_cast<double>(size_at(loop.size, sizes));
  };
  double elements = 1;
  for (const Loop& loop : std::span(nest.loops).subspan(shared)) {
    elements *= size(loop) / (loop.begin != nullptr ? std::max(size(nest.loops[0]), 1.0) : 1);
  }
  return !nest.scatters() && elements <= most_elements_of_a_team;
}

bool join(const Plan& plan, Stage& stage, const Nest& nest, const std::vector<Expr>& terms,
          std::span<const std::int64_t> sizes) {
  const std::size_t shared = shareable(stage, nest, terms);
  if (shared == 0) return stage.shared == 0 && merge(stage, nest, terms);
  if (plan.device.is_gpu()) {
    if (stage.nests.size() == 1 && merge(stage, nest, terms)) return true;
    const auto suits = [&](const Nest& each) { return suits_a_team(each, shared, sizes); };
    if (!suits(nest) || !std::ranges::all_of(stage.nests, suits)) return false;
  } else if (indexes_rows_by(stage, nest, terms)) {
    return false;
  }
  stage.shared = shared;
  if (!merge(stage, nest, terms)) stage.nests.push_back(nest);
  return true;
}

// A stage of one nest has no tiles, so threads may divide more of it.
void divide(Stage& stage) {
  const Nest& nest = stage.nests[0];
  if (stage.nests.size() > 1) return;
  if (nest.row < nest.independent && is_long(nest.loops[nest.row])) {
    stage.shared = nest.row + 1;
  }
  if (stage.shared != 0 || !nest.scatters()) return;
  const std::vector<Expr>& at = nest.writes[0].target->operands;
  const auto index = std::ranges::find_if(at, [&](Expr e) {
    return is_index_check(e) && e->loops != 0 && nest.has_row() && !has(e->loops, nest.row);
  });
  if (index != at.end()) stage.owned_axis = index - at.begin();
}

}  // namespace

void group_stages(Plan& plan, std::vector<Nest> nests, std::span<const std::int64_t> sizes) {
  for (Nest& nest : nests) {
    const std::vector<Expr> terms = nest.touched();
    auto stage = plan.stages.end();
    if (plan.kind != Template::staged) {
      stage = plan.stages.begin();
      for (auto later = stage; later != plan.stages.end(); ++later) {
        if (needs(terms, *later)) stage = later;
      }
      while (stage != plan.stages.end() && !join(plan, *stage, nest, terms, sizes)) ++stage;
    }
    if (stage != plan.stages.end()) continue;
    const std::size_t shared = outer_loops(nest);
    plan.stages.push_back({{std::move(nest)}, shared});
  }
  if (!plan.device.is_gpu()) std::ranges::for_each(plan.stages, divide);
}

}  // namespace keyrow::fuse
