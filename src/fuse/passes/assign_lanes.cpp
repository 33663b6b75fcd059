// Only fixed sizes steer this, and not alignment, so neither a batch nor an address changes the
// order of a sum.
#include <algorithm>
#include <bit>
#include <numeric>

#include "fuse/passes/passes.h"

namespace keyrow::fuse {
namespace {

constexpr Dim warp = 32;
constexpr Dim most_width = 8;
// What a size is taken to be until it is known, and the threads that keep a GPU's memory busy.
constexpr Dim typical_size = 8192;
constexpr double enough_threads = 1 << 17;

Dim nominal(const Loop& loop) {
  return is_fixed(loop.size) ? std::max<Dim>(loop.size, 1) : typical_size;
}
// The largest power of two that divides n, up to a warp.
Dim even_part(Dim n) { return std::gcd(n, warp); }

// The least power of two that covers `count`, up to a warp.
unsigned threads_for(double count) {
  return std::bit_ceil(static_cast<unsigned>(std::clamp<double>(count, 1, warp)));
}

// Enough to make the widest access of the narrowest type. It divides the row, so nothing is masked.
unsigned width_of(const Plan& plan, const Nest& nest) {
  const Loop& row = nest.loops[nest.row];
  if (!is_fixed(row.size) || row.begin != nullptr) return 1;
  std::size_t width = 1;
  for (const Expr e : nest.touched()) {
    if (e->kind != Kind::load || !is_contiguous(plan, e, nest.row)) continue;
    width = std::max(width, widest_access / size_of(plan.buffers[e->number].dtype));
  }
  return std::min({static_cast<Dim>(width), most_width, even_part(nominal(row))});
}

// The longest loop but the row's. On a tie it is the outer one, which needs no shuffle if it is
// kept.
std::size_t loop_to_slice(const Nest& nest, std::size_t shared) {
  std::size_t best = no_loop;
  if (nest.scatters()) return best;  // Most runs have one entry.
  for (std::size_t i = shared; i < nest.loops.size(); ++i) {
    if (i != nest.row && (best == no_loop || nominal(nest.loops[i]) > nominal(nest.loops[best]))) {
      best = i;
    }
  }
  return best;
}

// Returns the threads that the nest has work for.
unsigned assign(const Plan& plan, Nest& nest, std::size_t shared) {
  Lanes& lanes = nest.lanes;
  lanes.sliced = loop_to_slice(nest, shared);
  unsigned slices = lanes.sliced == no_loop
                        ? 1
                        : threads_for(static_cast<double>(nominal(nest.loops[lanes.sliced])));
  if (!nest.has_row()) return slices;
  lanes.width = width_of(plan, nest);
  const Dim packs = nominal(nest.loops[nest.row]) / lanes.width;
  if (nest.row >= shared) {
    // Two packs a lane put more loads in flight for each shuffle, and still read whole cache lines.
    const bool doubled = nest.row >= nest.kept && packs >= 16;
    lanes.count = threads_for(static_cast<double>(doubled ? (packs + 1) / 2 : packs));
    return std::min<unsigned>(lanes.count * slices, warp);
  }
  // The row is divided among teams, so slices only make up for a lack of items.
  auto threads = static_cast<double>(packs);
  for (std::size_t i = 0; i < nest.row; ++i) threads *= static_cast<double>(nominal(nest.loops[i]));
  slices = std::min({slices, threads_for(enough_threads / threads), unsigned{warp / 2}});
  if (slices > 1) lanes.count = std::min(even_part(packs), warp / slices);
  return lanes.count * slices;
}

void count_items(Terms& terms, Stage& stage) {
  const Nest& nest = stage.nests[0];
  stage.items = terms.constant(1);
  for (std::size_t i = 0; i < stage.shared; ++i) {
    const Dim size = nest.loops[i].size;
    const Dim step = i == nest.row ? Dim{nest.lanes.count} * nest.lanes.width : 1;
    Expr turns = is_fixed(size) ? terms.constant((size + step - 1) / step) : terms.size(size);
    if (!is_fixed(size) && step != 1) {
      turns = terms.apply(
          Op::trunc_divide,
          {terms.apply(Op::add, {turns, terms.constant(step - 1)}), terms.constant(step)});
    }
    stage.turns.push_back(turns);
    stage.items = terms.apply(Op::mul, {stage.items, turns});
  }
}

}  // namespace

void assign_lanes(Plan& plan) {
  for (std::size_t number = 0; Stage& stage : plan.stages) {
    if (stage.nests.size() == 1) stage.shared = stage.nests[0].independent;
    for (Nest& nest : stage.nests)
      stage.team = std::max(stage.team, assign(plan, nest, stage.shared));
    count_items(plan.terms, stage);
    plan.note("stage {} runs in teams of {}", number++, stage.team);
  }
}

}  // namespace keyrow::fuse
