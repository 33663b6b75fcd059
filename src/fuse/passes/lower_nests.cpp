#include <algorithm>
#include <bit>

#include "fuse/passes/elements.h"
#include "fuse/passes/passes.h"

namespace keyrow::fuse {
namespace {

// The lanes that costs assume. An access that is not contiguous goes lane by lane.
constexpr double lanes = 8;

// Of one element, where an operation on full registers counts 1.
double cost(const Plan& plan, const Nest& nest) {
  const Dim size = nest.has_row() ? nest.loops[nest.row].size : 1;
  const double unit =
      lanes / (is_fixed(size) ? std::clamp<double>(static_cast<double>(size), 1, lanes) : lanes);
  double total = unit;
  for (const Expr e : nest.touched()) {
    if (nest.has_row() && !has(e->loops, nest.row)) continue;
    if (e->kind == Kind::operation) total += facts(e->op).cost * unit;
    if (e->kind == Kind::load) total += is_contiguous(plan, e, nest.row) ? unit : lanes;
  }
  return total;
}

class Lowering {
 public:
  Lowering(Plan& plan, const std::vector<Bits>& varies, const std::vector<bool>& kept)
      : plan_(plan),
        graph_(plan.graph),
        varies_(varies),
        kept_(kept),
        elements_(plan),
        uses_(count_uses(graph_)),
        partitions_(find_partitions(plan)) {}

  std::vector<Nest> run() {
    for (int id = 0; id < std::ssize(kept_); ++id) {
      if (kept_[id]) keep(id);
    }
    for (const int id : graph_.outputs()) plan_.outputs.push_back(output(id));
    return std::move(nests_);
  }

 private:
  int new_buffer(int id, Place place, Dtype dtype, Bits varies) {
    plan_.buffers.push_back({id, place, dtype, graph_[id].shape, {varies}});
    return static_cast<int>(plan_.buffers.size()) - 1;
  }

  void keep(int id) {
    const Node& node = graph_[id];
    const int base = node.operands[0];
    const bool scatters = node.op == Op::scatter_add;
    int buffer = elements_.buffers[base];
    if (!scatters || graph_[base].op != Op::scatter_add || uses_[base] > 1) {
      buffer = new_buffer(id, Place::workspace, computed_as(node.dtype), varies_[id]);
      const bool from_zero = graph_[base].op == Op::constant && graph_[base].number == 0;
      plan_.buffers[buffer].zeroed = node.op == Op::spread || (scatters && from_zero);
      if (scatters && !from_zero) copy(base, buffer);
    }
    const bool over_operand = scatters || is_reduction(node.op);
    const Shape& shape = graph_[over_operand ? node.operands[scatters ? 1 : 0] : id].shape;
    Bits axes = scatters ? real_axes(shape) : varies_[id];
    if (is_reduction(node.op)) {
      for (const int axis : node.axes) axes |= real_axes(shape) & bit(axis);
    }
    if (node.op == Op::spread) {
      nests_.push_back(spread(id, buffer));
    } else {
      add_best(axes, [&](std::optional<int> row) { return nest_of(id, buffer, shape, axes, row); });
    }
    elements_.buffers[id] = buffer;
  }

  // A kept value is written straight to its output if the two are laid out alike.
  int output(int id) {
    const Node& node = graph_[id];
    const int base = only_reshapes(node) ? node.operands[0] : id;
    const int buffer = elements_.buffers[base];
    if (buffer >= 0 && plan_.buffers[buffer].place == Place::workspace &&
        varies_[base] == real_axes(graph_[base].shape)) {
      Storage& storage = plan_.buffers[buffer];
      const bool last = uses_[base] == 1 && uses_[id] == 1 && graph_[base].op != Op::scatter_add;
      if (storage.dtype == node.dtype || last) {
        storage.place = Place::output;
        storage.dtype = node.dtype;
        return buffer;
      }
    }
    const int fresh = new_buffer(id, Place::output, node.dtype, real_axes(node.shape));
    copy(id, fresh);
    return fresh;
  }

  [[nodiscard]] bool only_reshapes(const Node& node) const {
    if (node.op != Op::view) return false;
    Axes followed;
    std::ranges::copy_if(node.axes, std::back_inserter(followed),
                         [&](int axis) { return axis >= 0 && node.shape[axis] != 1; });
    return std::ranges::is_sorted(followed) &&
           std::ssize(followed) == std::popcount(real_axes(node.shape));
  }

  void copy(int id, int buffer) {
    const Shape& shape = graph_[id].shape;
    add_best(real_axes(shape), [&](std::optional<int> row) {
      Nest nest;
      const Coordinates at = add_kept_loops(nest, shape, real_axes(shape), row);
      nest.writes = {{elements_.load(buffer, at), elements_.read(id, at)}};
      return nest;
    });
  }

  Expr add_loop(Nest& nest, Loop loop) {
    nest.loops.push_back(loop);
    return plan_.terms.counter(std::ssize(nest.loops) - 1);
  }

  // A loop for each of the axes, with the row last.
  void add_loops(Nest& nest, Coordinates& at, const Shape& shape, Bits axes,
                 std::optional<int> row) {
    for (int j = 0; j < std::ssize(shape); ++j) {
      if (has(axes, j) && j != row) at[j] = add_loop(nest, {shape[j]});
    }
    if (row && has(axes, *row)) {
      nest.row = nest.loops.size();
      at[*row] = add_loop(nest, {shape[*row]});
    }
  }

  // The spread whose bags the first axis is walked by, or -1.
  [[nodiscard]] int partition_of(const Shape& shape, Bits axes) const {
    const auto found = has(axes, 0) ? partitions_.find(shape[0]) : partitions_.end();
    return found != partitions_.end() ? found->second : -1;
  }

  Expr add_bags(Nest& nest, int spread) {
    return add_loop(nest, {graph_[graph_[spread].operands[0]].shape[0]});
  }

  void keep_to_bag(Nest& nest, Expr position, int id) {
    Loop& loop = nest.loops[position->number];
    loop = elements_.bag(id, plan_.terms.counter(0), loop.size);
  }

  // A nest's first loops, whose turns write different elements. Where the first axis is cut into
  // bags, it runs bag by bag, so that it can share a stage with the bags' reductions.
  Coordinates add_kept_loops(Nest& nest, const Shape& shape, Bits axes, std::optional<int> row) {
    const int spread = nest.loops.empty() ? partition_of(shape, axes) : -1;
    if (spread >= 0) add_bags(nest, spread);
    Coordinates at(shape.size(), plan_.terms.constant(0));
    add_loops(nest, at, shape, axes, row);
    if (spread >= 0) keep_to_bag(nest, at[0], spread);
    nest.kept = nest.loops.size();
    nest.independent = spread >= 0 ? 1 : nest.kept;
    return at;
  }

  Nest nest_of(int id, int buffer, const Shape& shape, Bits axes, std::optional<int> row) {
    const Node& node = graph_[id];
    if (is_reduction(node.op)) return reduction(id, buffer, axes, row);
    if (node.op == Op::scatter_add) return scatter(id, buffer, shape, axes, row);
    Nest nest;
    const Coordinates at = add_kept_loops(nest, shape, axes, row);
    nest.writes = {{elements_.load(buffer, at), elements_.compute(id, at)}};
    return nest;
  }

  Nest scatter(int id, int buffer, const Shape& shape, Bits axes, std::optional<int> row) {
    // With a spread, it is tried as a sum of each bag.
    const auto make = [&](int spread) {
      Nest nest;
      Coordinates at(shape.size(), plan_.terms.constant(0));
      if (spread >= 0) add_bags(nest, spread);
      add_loops(nest, at, shape, axes & ~(spread >= 0 ? 1U : 0U), row);
      nest.kept = nest.loops.size();
      if (spread >= 0) {
        add_loops(nest, at, shape, 1, row);
        keep_to_bag(nest, at[0], spread);
      }
      nest.writes = {{elements_.load(buffer, elements_.address(id, at)),
                      elements_.read(graph_[id].operands[1], at), Op::scatter_add}};
      name_bags(nest);
      Bits direct = 0;
      for (const Expr e : nest.writes[0].target->operands) {
        if (spread >= 0 ? as_counter(e) != nullptr : e->kind == Kind::counter) direct |= e->loops;
      }
      nest.independent = std::countr_one(direct);
      return nest;
    };
    if (const int spread = partition_of(shape, axes); spread >= 0) {
      Nest sums = make(spread);
      if (sums.independent == sums.kept && !has(sums.writes[0].target->loops, sums.kept))
        return sums;
    }
    return make(-1);
  }

  Nest reduction(int id, int buffer, Bits axes, std::optional<int> row) {
    const Node& node = graph_[id];
    const Shape& shape = graph_[node.operands[0]].shape;
    Bits reduced = 0;
    for (const int axis : node.axes) reduced |= bit(axis);
    Nest nest;
    const Expr bag = has_bags(node) ? add_loop(nest, {node.shape[node.axes[0]]}) : nullptr;
    Coordinates to = add_kept_loops(nest, shape, axes & ~reduced, row);

    Coordinates at = to;
    add_loops(nest, at, shape, (axes & reduced) | (has_bags(node) ? bit(node.axes[0]) : 0), row);
    if (has_bags(node)) {
      keep_to_bag(nest, at[node.axes[0]], id);
      to[node.axes[0]] = bag;
    }
    nest.writes = {{elements_.load(buffer, to), elements_.read(node.operands[0], at)}};
    if (nest.kept < nest.loops.size()) nest.writes[0].combine = node.op;
    return nest;
  }

  // Whether `e` looks up the number of the bag that the nest is in.
  bool is_own_bag(const Nest& nest, Expr e) {
    Terms& terms = plan_.terms;
    if (e->kind != Kind::operation || is_float(e->type)) return false;
    const Expr first = e->operands[0];
    if (e->op == Op::cast || (e->op == Op::maximum && e->operands[1] == terms.constant(0)))
      return is_own_bag(nest, first);
    if (e->op != Op::sub || e->operands[1] != terms.constant(1) || first->kind != Kind::load)
      return false;
    const int id = plan_.buffers[first->number].node;
    const Node& node = graph_[id];
    if (node.op != Op::spread || first->operands[0]->kind != Kind::counter) return false;
    const Expr bag = terms.counter(0);
    return nest.loops[0].size == graph_[node.operands[0]].shape[0] &&
           nest.loops[first->operands[0]->number] == elements_.bag(id, bag, node.shape[0]) &&
           elements_.read(node.operands[0], {bag}) ==
               terms.apply(Op::add, {bag, terms.constant(1)});
  }

  // In a loop over a bag's positions, what they load by their bag's number is the same for all.
  void name_bags(Nest& nest) {
    if (partitions_.empty()) return;
    Terms& terms = plan_.terms;
    for (Expr* const root : {&nest.writes[0].target, &nest.writes[0].value}) {
      *root = terms.rewrite(*root, [&](Expr e) {
        return is_own_bag(nest, e) ? terms.cast(terms.counter(0), e->type) : nullptr;
      });
    }
  }

  Nest spread(int id, int buffer) {
    const Node& node = graph_[id];
    Nest nest{.kept = 2, .independent = 1, .cost = lanes};
    const Expr bag = add_bags(nest, id);
    const Expr position = add_loop(nest, elements_.bag(id, bag, node.shape[0]));
    nest.writes = {{elements_.load(buffer, {position}), elements_.read(node.operands[0], {bag})}};
    return nest;
  }

  // The row is the last axis, unless another one that is contiguous in memory is much cheaper.
  template <class Make>
  void add_best(Bits axes, const Make& make) {
    const auto costed = [&](std::optional<int> row) {
      Nest nest = make(row);
      name_bags(nest);
      nest.cost = cost(plan_, nest);
      return nest;
    };
    Nest best = costed(std::nullopt);
    const Write& write = best.writes[0];
    // A CPU register has no lanes of int64.
    if (write.combine && write.value->type == Dtype::int64 && !plan_.device.is_gpu()) axes = 0;
    for (auto axis = static_cast<int>(std::bit_width(axes)); axis-- > 0;) {
      if (!has(axes, axis)) continue;
      Nest nest = costed(axis);
      const bool streams = std::ranges::any_of(nest.touched(), [&](Expr e) {
        return e->kind == Kind::load && is_contiguous(plan_, e, nest.row);
      });
      if (!best.has_row() || (streams && 2 * nest.cost < best.cost)) best = std::move(nest);
    }
    nests_.push_back(std::move(best));
  }

  Plan& plan_;
  const Graph& graph_;
  const std::vector<Bits>& varies_;
  const std::vector<bool>& kept_;
  Elements elements_;
  std::vector<int> uses_;
  std::map<Dim, int> partitions_;
  std::vector<Nest> nests_;
};

}  // namespace

std::map<Dim, int> find_partitions(const Plan& plan) {
  std::map<Dim, int> spreads;
  for (int id = 0; plan.kind == Template::simd && id < std::ssize(plan.graph.nodes()); ++id) {
    const Node& node = plan.graph[id];
    if (covers(node) && !is_fixed(node.shape[0])) spreads.emplace(node.shape[0], id);
  }
  return spreads;
}

std::vector<Nest> lower_nests(Plan& plan, const std::vector<Bits>& varies,
                              const std::vector<bool>& kept) {
  return Lowering(plan, varies, kept).run();
}

}  // namespace keyrow::fuse
