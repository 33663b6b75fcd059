// Atomic additions of floats would land in any order. So a scatter's entries are sorted by where
// they go, and each run of equal keys is summed by the threads that own its target.
//
// Lest a hot key hold all up, the sorted list is cut into chunks. A run's head sums only to the end
// of its chunk. The pieces in later chunks are summed side by side, and then added as its tail.
#include <bit>
#include <utility>

#include "fuse/passes/passes.h"

namespace keyrow::fuse {
namespace {

constexpr std::int64_t chunk = 64;
constexpr std::int64_t longest_run = std::int64_t{INT32_MAX} + 1;

class Sorter {
 public:
  Sorter(Plan& plan, const Nest& scatter)
      : plan_(plan), terms_(plan.terms), scatter_(scatter), target_(scatter.writes[0].target) {
    Bits indexing = 0;
    for (const Expr at : target_->operands)
      (at->kind == Kind::counter ? free_ : indexing) |= at->loops;
    free_ &= ~indexing;
    Expr entries = number(1);
    for (std::size_t i = 0; i < scatter.loops.size(); ++i) {
      if (!has(free_, i)) entries = of(Op::mul, entries, terms_.size(scatter.loops[i].size));
    }
    entries_ = derive(entries);
    chunks_ = derive(of(Op::trunc_divide, of(Op::add, entries, number(-1)), number(chunk)));
    for (int* buffer : {&sort_.keys, &sort_.values, &sort_.sorted_keys, &sort_.sorted_values}) {
      *buffer = new_buffer(Dtype::uint32, {entries_});
    }
  }

  void add_stages() {
    add_keys();
    const Expr item = terms_.counter(0);
    const Expr chosen = terms_.counter(std::popcount(free_) + 1);
    const Expr summed = terms_.counter(chosen->number + 1);
    const Expr value = at_entry(scatter_.writes[0].value, entry(summed));

    const Expr heads = truth_not(continues(item, 1));
    add_sum(entries_, heads, {chunk, chosen, end_of_piece(chosen)},
            {at_entry(target_, entry(chosen)), value, Op::scatter_add});

    // Chunk 0 has only heads, so the chunks here are numbered from the next.
    const auto start = [&](Expr of_chunk) { return of(Op::mul, next(of_chunk), number(chunk)); };
    Shape shape{chunks_};
    for (const Loop& loop : free_loops()) shape.push_back(loop.size);
    const int pieces = new_buffer(Dtype::float32, shape);
    const Expr has_piece = continues(start(item), 1);
    add_sum(chunks_, has_piece, {chunk, start(chosen), end_of_piece(start(chosen))},
            {piece(pieces, chosen), value, Op::sum});

    const Expr first_piece =
        of(Op::bitwise_and, has_piece, truth_not(continues(start(item), chunk + 1)));
    const Expr last = last_of_run(start(chosen), terms_.size(entries_), longest_run);
    add_sum(chunks_, first_piece, {chunks_, chosen, of(Op::trunc_divide, last, number(chunk))},
            {at_entry(target_, entry(start(chosen))), piece(pieces, summed), Op::scatter_add});
  }

 private:
  Expr number(std::int64_t n) { return terms_.constant(n); }
  Expr of(Op op, Expr a, Expr b) { return terms_.apply(op, {a, b}); }
  Expr next(Expr e) { return of(Op::add, e, number(1)); }
  Expr truth_not(Expr e) { return of(Op::eq, e, terms_.constant(0, Dtype::int32)); }

  Dim derive(Expr size) {
    plan_.derived_sizes.push_back(size);
    return dim_numbered(static_cast<Dim>(plan_.graph.dim_count() + plan_.derived_sizes.size()) - 1);
  }

  int new_buffer(Dtype dtype, const Shape& shape) {
    const int node = plan_.buffers[target_->number].node;
    plan_.buffers.push_back({node, Place::workspace, dtype, shape, {real_axes(shape)}});
    return static_cast<int>(plan_.buffers.size()) - 1;
  }

  Expr element(int buffer, Expr at) {
    return terms_.make({Kind::load, Dtype::int64, buffer, {at}});
  }
  Expr key(Expr position) { return element(sort_.sorted_keys, position); }
  Expr entry(Expr position) { return element(sort_.sorted_values, position); }

  Expr piece(int buffer, Expr of_chunk) {
    std::vector<Expr> at{of_chunk};
    while (std::ssize(at) <= std::popcount(free_)) at.push_back(terms_.counter(std::ssize(at)));
    return terms_.make({Kind::load, Dtype::float32, buffer, at});
  }

  // Whether the run at this position was there `distance` positions before.
  Expr continues(Expr position, std::int64_t distance) {
    const Expr before = of(Op::sub, position, number(distance));
    return of(Op::bitwise_and, of(Op::le, number(0), before),
              of(Op::eq, key(of(Op::maximum, before, number(0))), key(position)));
  }

  // A binary search before `bound`, which is at most `reach` away.
  Expr last_of_run(Expr first, Expr bound, std::int64_t reach) {
    Expr last = first;
    for (std::int64_t step = reach / 2; step != 0; step /= 2) {
      const Expr probe =
          of(Op::minimum, of(Op::add, last, number(step)), of(Op::sub, bound, number(1)));
      last = terms_.apply(Op::where, {of(Op::eq, key(probe), key(first)), probe, last});
    }
    return last;
  }

  Expr end_of_piece(Expr first) {
    const Expr end_of_chunk = next(of(Op::bitwise_or, first, number(chunk - 1)));
    return next(last_of_run(first, of(Op::minimum, end_of_chunk, terms_.size(entries_)), chunk));
  }

  [[nodiscard]] std::vector<Loop> free_loops() const {
    std::vector<Loop> loops;
    for (std::size_t i = 0; i < scatter_.loops.size(); ++i) {
      if (has(free_, i)) loops.push_back(scatter_.loops[i]);
    }
    return loops;
  }

  // The place of a free loop in the new nests, whose loop 0 is over items.
  [[nodiscard]] std::int64_t renumbered(std::size_t loop) const {
    return 1 + std::popcount(free_ & (bit(loop) - 1));
  }

  // An expression of the scatter, for the entry of this number.
  Expr at_entry(Expr e, Expr rest) {
    std::vector<Expr> counters(scatter_.loops.size());
    const std::size_t outermost = std::countr_one(free_);
    for (std::size_t i = counters.size(); i-- > 0;) {
      if (has(free_, i)) {
        counters[i] = terms_.counter(renumbered(i));
        continue;
      }
      const Expr size = terms_.size(scatter_.loops[i].size);
      const Expr outer = of(Op::trunc_divide, rest, size);
      counters[i] = i == outermost ? rest : of(Op::sub, rest, of(Op::mul, outer, size));
      rest = outer;
    }
    return terms_.rewrite(e, [&](Expr part) {
      return part->kind == Kind::counter ? counters[part->number] : nullptr;
    });
  }

  void add_keys() {
    Expr key = number(0);
    sort_.key_limit = number(1);
    for (std::size_t j = 0; j < target_->operands.size(); ++j) {
      const Expr at = target_->operands[j];
      if ((at->loops & free_) != 0) continue;
      const Expr size = terms_.size(plan_.buffers[target_->number].shape[j]);
      key = of(Op::add, of(Op::mul, key, size), at);
      sort_.key_limit = of(Op::mul, sort_.key_limit, size);
    }
    const Expr i = terms_.counter(0);
    Nest nest{.loops = {{entries_}}, .kept = 1, .independent = 1};
    nest.writes = {{element(sort_.keys, i), at_entry(key, i)}, {element(sort_.values, i), i}};
    plan_.stages.push_back({.nests = {nest}, .sort = sort_});
  }

  // The loops are: the items; the free ones; one that runs over just the item if it is `wanted`,
  // and else not at all; and `summed`.
  void add_sum(Dim items, Expr wanted, const Loop& summed, const Write& write) {
    Nest nest{.loops = free_loops(), .writes = {write}, .cost = scatter_.cost};
    nest.loops.insert(nest.loops.begin(), {items});
    nest.independent = nest.loops.size();
    if (has(free_, scatter_.row)) nest.row = renumbered(scatter_.row);
    const Expr item = terms_.counter(0);
    nest.loops.push_back({1, item, of(Op::add, item, terms_.cast(wanted, Dtype::int64))});
    nest.kept = nest.loops.size();
    nest.loops.push_back(summed);
    plan_.stages.push_back({{nest}});
  }

  Plan& plan_;
  Terms& terms_;
  const Nest& scatter_;
  Expr target_;
  Bits free_ = 0;  // The loops that run along the target and change no index. An entry is a turn of
                   // the rest.
  Dim entries_ = 0;
  Dim chunks_ = 0;
  Sort sort_{};
};

}  // namespace

void sort_scatters(Plan& plan) {
  for (Stage& stage : std::exchange(plan.stages, {})) {
    const Nest& nest = stage.nests[0];
    if (nest.scatters() && nest.independent < nest.loops.size()) {
      Sorter(plan, nest).add_stages();
      plan.note("sorted the additions to %{}", plan.buffers[nest.writes[0].target->number].node);
    } else {
      plan.stages.push_back(std::move(stage));
    }
  }
}

}  // namespace keyrow::fuse
