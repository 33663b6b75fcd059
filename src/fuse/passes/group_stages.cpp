// A nest may join a stage if each element that it reads from that stage was written in the same
// turn of the shared loops. Then no thread needs another's work, and the value needs only a tile.
#include <algorithm>
#include <map>
#include <utility>

#include "fuse/passes/passes.h"

namespace keyrow::fuse {
namespace {

// On a GPU one warp at most runs a turn of a stage with several nests, so the turn must be short.
constexpr double most_elements_of_a_team = 1 << 15;

// The loops that stay outside of the row's.
std::size_t outer_loops(const Nest& nest) { return std::min(nest.independent, nest.row); }

// A nest that reads nothing of the later stages tries only so many of them, the last ones.
constexpr std::size_t most_tries = 16;

// The nests that write a buffer, in the latest stage that has any.
struct Writers {
  std::size_t stage = 0;
  std::size_t last_nest = 0;
  std::map<Expr, std::vector<Loop>> targets;  // Each with the loops of its nest.
};

// A load of a buffer that a nest writes.
struct Need {
  Expr load;
  const Writers* writers;
};

// Whether the reader loads only what the writer stored in the same turn of `loop`. A position in a
// bag stands for the turn of that bag.
bool same_turn(Expr read, std::span<const Loop> reader, Expr write, std::span<const Loop> writer,
               std::size_t loop) {
  for (std::size_t j = 0; j < write->operands.size(); ++j) {
    const Expr to = as_counter(write->operands[j]);
    const Expr from = as_counter(read->operands[j]);
    if (to == nullptr) continue;
    if (has(to->loops, loop)) return from == to;
    const Loop& bag = writer[to->number];
    if (loop == 0 && bag.begin != nullptr) return from != nullptr && reader[from->number] == bag;
  }
  return false;
}

// How many loops the nest can share with the stage.
std::size_t shareable(const Stage& stage, const Nest& nest, std::span<const Need> needs) {
  std::size_t count = 0;
  for (; count < std::min(stage.shared, outer_loops(nest)); ++count) {
    if (nest.loops[count] != stage.nests[0].loops[count]) break;
    for (const auto& [load, writers] : needs) {
      for (const auto& [target, loops] : writers->targets) {
        if (!same_turn(load, nest.loops, target, loops, count)) return count;
      }
    }
  }
  return count;
}

// Rows can be fetched ahead only if their indices are known ahead.
bool indexes_rows_by(const Nest& nest, std::span<const Need> needs) {
  if (needs.empty() || !nest.has_row()) return false;
  std::vector<Expr> indices = nest.touched();
  std::erase_if(indices, [&](Expr e) { return !is_index_check(e) || has(e->loops, nest.row); });
  const std::set<Expr> parts(std::from_range, subexpressions(indices));
  return std::ranges::any_of(needs, [&](const Need& need) { return parts.contains(need.load); });
}

// Into the last nest, where the two can share what they compute.
bool merge(Stage& stage, const Nest& nest, std::span<const Need> needs) {
  Nest& last = stage.nests.back();
  const auto on_last = [&](const Need& need) {
    return need.writers->last_nest + 1 == stage.nests.size();
  };
  if (last.loops != nest.loops || last.kept != nest.kept || last.row != nest.row ||
      last.scatters() || nest.scatters() || std::ranges::any_of(needs, on_last)) {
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

// `needs` are the nest's loads of what this stage writes.
bool join(const Plan& plan, Stage& stage, const Nest& nest, std::span<const Need> needs,
          std::span<const std::int64_t> sizes) {
  const std::size_t shared = shareable(stage, nest, needs);
  if (shared == 0) return stage.shared == 0 && merge(stage, nest, needs);
  if (plan.device.is_gpu()) {
    if (stage.nests.size() == 1 && merge(stage, nest, needs)) return true;
    const auto suits = [&](const Nest& each) { return suits_a_team(each, shared, sizes); };
    const bool known = stage.nests.size() > 1 && shared == stage.shared;
    if (!suits(nest) || !(known || std::ranges::all_of(stage.nests, suits))) return false;
  } else if (indexes_rows_by(nest, needs)) {
    return false;
  }
  stage.shared = shared;
  if (!merge(stage, nest, needs)) stage.nests.push_back(nest);
  return true;
}

// Returns the number of the stage that took the nest, or if none did the number of stages.
std::size_t join_any(Plan& plan, const Nest& nest, const std::vector<Writers>& writers,
                     std::span<const std::int64_t> sizes) {
  const std::size_t count = plan.stages.size();
  if (plan.kind == Template::staged || count == 0) return count;
  std::size_t first = 0;
  std::vector<Need> needs;
  for (const Expr e : nest.touched()) {
    if (e->kind != Kind::load || writers[e->number].targets.empty()) continue;
    needs.push_back({e, &writers[e->number]});
    first = std::max(first, writers[e->number].stage);
  }
  std::erase_if(needs, [&](const Need& need) { return need.writers->stage != first; });
  if (join(plan, plan.stages[first], nest, needs, sizes)) return first;
  std::size_t stage = std::max(first + 1, count - std::min(count, most_tries));
  while (stage < count && !join(plan, plan.stages[stage], nest, {}, sizes)) ++stage;
  return stage;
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
  const auto is_index = [](Expr e) { return is_index_check(e) && e->loops != 0; };
  // Whole rows are quicker to skip than their elements.
  auto index =
      std::ranges::find_if(at, [&](Expr e) { return is_index(e) && !has(e->loops, nest.row); });
  if (index == at.end()) index = std::ranges::find_if(at, is_index);
  if (index != at.end() && nest.has_row()) stage.owned_axis = index - at.begin();
}

}  // namespace

void group_stages(Plan& plan, std::vector<Nest> nests, std::span<const std::int64_t> sizes) {
  std::vector<Writers> writers(plan.buffers.size());
  for (Nest& nest : nests) {
    const Expr target = nest.writes[0].target;
    const std::size_t stage = join_any(plan, nest, writers, sizes);
    if (stage == plan.stages.size()) {
      const std::size_t shared = outer_loops(nest);
      plan.stages.push_back({{nest}, shared});
    }
    Writers& own = writers[target->number];
    if (std::exchange(own.stage, stage) != stage) own.targets.clear();
    own.last_nest = plan.stages[stage].nests.size() - 1;
    own.targets.emplace(target, std::move(nest.loops));
  }
  if (!plan.device.is_gpu()) std::ranges::for_each(plan.stages, divide);
}

}  // namespace keyrow::fuse
