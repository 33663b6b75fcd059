// A value that is not kept is computed for each element that reads it. On a gather's source, that
// is what moves an operation behind the load: gather(f(x), i) becomes f(gather(x, i)).
#include <algorithm>
#include <bit>

#include "fuse/passes/passes.h"

namespace keyrow::fuse {
namespace {

// Below this, computing a value again is cheaper than writing and reading it.
constexpr int costly = 12;

// A value of more nodes is kept if it has several uses. Else each use in a chain of reductions
// would compute all of the chain before it, and the plan would grow with the square of the graph.
constexpr std::size_t most_repeated = 96;

class Keeper {
 public:
  Keeper(Plan& plan, const std::vector<Bits>& varies, std::span<const std::int64_t> sizes)
      : plan_(plan),
        graph_(plan.graph),
        varies_(varies),
        sizes_(sizes),
        uses_(count_uses(graph_)),
        partitions_(find_partitions(plan)),
        kept_(varies.size()) {}

  std::vector<bool> run() {
    for (int id = 0; id < std::ssize(kept_); ++id) {
      const Node& node = graph_[id];
      if (plan_.kind != Template::staged && node.op == Op::gather) source(id);
      if (plan_.kind != Template::staged && node.op == Op::view) repeated(id);
      const bool has_loops =
          is_reduction(node.op) || node.op == Op::scatter_add || node.op == Op::spread;
      const bool computes = is_elementwise(node.op) || node.op == Op::gather;
      kept_[id] = has_loops || (computes && plan_.kind == Template::staged);
      if (uses_[id] > 1) shared(node.op == Op::view ? node.operands[0] : id);
    }
    return kept_;
  }

 private:
  // The nodes that are computed in the place of a read of `id`, up to just over most_repeated.
  [[nodiscard]] std::vector<int> inlined(int id) const {
    std::vector<int> nodes;
    for (std::set reached{id}; !reached.empty() && nodes.size() <= most_repeated;) {
      id = reached.extract(--reached.end()).value();
      if (kept_[id] || graph_[id].operands.empty()) continue;
      if (graph_[id].op != Op::view) nodes.push_back(id);
      reached.insert_range(graph_[id].operands);
    }
    return nodes;
  }

  void shared(int x) {
    if (inlined(x).size() <= most_repeated) return;
    kept_[x] = true;
    plan_.note("computed %{} once for all its uses", x);
  }

  [[nodiscard]] bool is_costly(int id) const {
    int cost = 0;
    for (const int node : inlined(id)) cost += facts(graph_[node].op).cost;
    return cost >= costly;
  }

  [[nodiscard]] double elements(int id) const {
    double count = 1;
    for (std::size_t j = 0; j < graph_[id].shape.size(); ++j) {
      if (has(varies_[id], j)) count *= static_cast<double>(size_at(graph_[id].shape[j], sizes_));
    }
    return count;
  }

  void source(int gather) {
    int x = graph_[gather].operands[0];
    if (graph_[x].op == Op::view) x = graph_[x].operands[0];
    const std::vector<int> nodes = inlined(x);
    if (nodes.empty()) return;
    // Each load in a source would be repeated for each load of it, and so on down a chain.
    const auto loads = std::ranges::count(nodes, Op::gather, [&](int id) { return graph_[id].op; });
    kept_[x] = loads > 1 ||
               (plan_.kind == Template::simd && is_costly(x) && elements(gather) > elements(x));
    if (kept_[x]) return plan_.note("computed the source %{} before the load %{}", x, gather);
    plan_.note("moved the source operations of %{} behind the load %{}", x, gather);
  }

  // A loop already hoists what it repeats, but then computes it one element at a time, or again
  // for each turn of an outer loop.
  void repeated(int view) {
    const int x = graph_[view].operands[0];
    const Bits axes = real_axes(graph_[view].shape);
    const bool in_bags = has(varies_[view], 0) && partitions_.contains(graph_[view].shape[0]);
    const bool outermost = !in_bags && std::bit_floor(varies_[view]) <= (axes & -axes);
    if (varies_[view] == axes || outermost || !is_costly(x)) return;
    kept_[x] = true;
    plan_.note("computed %{} once, ahead of its broadcast", x);
  }

  Plan& plan_;
  const Graph& graph_;
  const std::vector<Bits>& varies_;
  std::span<const std::int64_t> sizes_;
  std::vector<int> uses_;
  std::map<Dim, int> partitions_;
  std::vector<bool> kept_;
};

}  // namespace

std::vector<bool> keep_values(Plan& plan, const std::vector<Bits>& varies,
                              std::span<const std::int64_t> sizes) {
  return Keeper(plan, varies, sizes).run();
}

}  // namespace keyrow::fuse
