#include "fuse/emit/lookahead.h"

#include <algorithm>
#include <bit>

namespace keyrow::fuse {
namespace {

constexpr std::int64_t cached_bytes = 256 << 10;

// The loads of whole rows by index.
std::vector<Expr> indexed_rows(const Plan& plan, const Nest& nest) {
  if (!nest.has_row() || nest.loops[nest.row].begin != nullptr) return {};
  std::vector<Expr> loads = nest.touched();
  std::erase_if(loads, [&](Expr e) {
    return e->kind != Kind::load || !is_contiguous(plan, e, nest.row) ||
           plan.buffers[e->number].place > Place::workspace ||
           std::ranges::none_of(e->operands, [](Expr at) {
             return is_index_check(at) && at->loops != 0 && as_counter(at) == nullptr;
           });
  });
  return loads;
}

// Nests number their loops differently, so this goes by the buffer and the node that indexes it.
Fetched::value_type name_of_rows(Expr load) {
  return {load->number, (*std::ranges::find_if(load->operands, is_index_check))->number};
}

// Enough rows to keep about 64 cache lines on their way.
std::int64_t distance(const Plan& plan, const Nest& nest, Dim width,
                      const std::vector<Expr>& loads) {
  const Loop& row = nest.loops[nest.row];
  std::int64_t lines = 0;
  for (const Expr load : loads) {
    const auto size = static_cast<std::int64_t>(size_of(plan.buffers[load->number].dtype));
    lines += (((is_long(row) ? 64 : width) * size) + 63) / 64;
  }
  return std::clamp<std::int64_t>(64 / lines, 2, 48);
}

// Whether `e` uses the counters of `loops` only to read arrays that are laid out as those run.
bool is_flat(const Plan& plan, const Nest& nest, Expr e, Bits loops) {
  if (e->kind != Kind::load) return false;
  const Storage& buffer = plan.buffers[e->number];
  for (std::size_t j = 0; j < e->operands.size(); ++j) {
    if (!has(buffer.layout.varies, j)) continue;
    const Expr at = e->operands[j];
    if (at->kind != Kind::counter || at->number != std::countr_zero(loops) ||
        nest.loops[at->number].size != buffer.shape[j]) {
      return false;
    }
    loops &= ~at->loops;
  }
  return loops == 0 && buffer.layout.compact;
}

// For flat arrays, the innermost counter can simply run on past its axis, up to their end.
std::vector<Expr> run_on(Terms& terms, const Nest& nest, Bits loops, std::int64_t turns) {
  const auto of = [&](Op op, Expr a, Expr b) { return terms.apply(op, {a, b}); };
  std::vector<Expr> later(nest.loops.size());
  const auto innermost = static_cast<std::int64_t>(std::bit_width(loops)) - 1;
  Expr left = terms.constant(1);
  for (std::int64_t i = 0; i <= innermost; ++i) {
    if (!has(loops, i)) continue;
    later[i] = terms.counter(i);
    left = of(Op::mul, left, terms.size(nest.loops[i].size));
    left = of(Op::sub, left, i == innermost ? terms.constant(1) : later[i]);
  }
  later[innermost] = of(Op::minimum, of(Op::add, later[innermost], terms.constant(turns)), left);
  return later;
}

// The counters of `loops`, `turns` later: a sum with carries, which stops at the last turn.
std::vector<Expr> advance(Terms& terms, const Nest& nest, Bits loops, std::int64_t turns) {
  const auto of = [&](Op op, Expr a, Expr b) { return terms.apply(op, {a, b}); };
  const Expr one = terms.constant(1);
  std::vector<Expr> later(nest.loops.size());
  Expr rest = terms.constant(turns);
  Expr carry = terms.constant(0);
  for (std::int64_t i = std::ssize(later); i-- > 0;) {
    if (!has(loops, i)) continue;
    const Expr size = terms.size(nest.loops[i].size);
    const Expr moved = of(Op::add, terms.counter(i), carry);
    // The positions of bags run on from one bag to the next.
    if (i == std::countr_zero(loops) || nest.loops[i].begin != nullptr) {
      later[i] = of(Op::minimum, of(Op::add, moved, rest), of(Op::sub, size, one));
      break;
    }
    const Expr radix = of(Op::maximum, size, one);
    const Expr sum = of(Op::add, moved, of(Op::fmod, rest, radix));
    carry = terms.cast(of(Op::le, size, sum), Dtype::int64);
    later[i] = of(Op::sub, sum, of(Op::mul, carry, size));
    rest = of(Op::trunc_divide, rest, radix);
  }
  return later;
}

}  // namespace

std::vector<Lookahead> look_ahead(Plan& plan, const Stage& stage, const Nest& nest, Dim width,
                                  Fetched& fetched) {
  std::vector<Expr> loads = indexed_rows(plan, nest);
  std::erase_if(loads, [&](Expr load) { return fetched.contains(name_of_rows(load)); });
  if (loads.empty()) return {};
  for (const Expr load : loads) fetched.insert(name_of_rows(load));

  // A thread skips the rows that it does not own.
  const std::int64_t turns = distance(plan, nest, width, loads) * (stage.owned_axis ? 4 : 1);
  Terms& terms = plan.terms;
  std::vector<Lookahead> found;
  for (const Expr load : loads) {
    const Storage& buffer = plan.buffers[load->number];
    const Bits loops = load->loops & ~bit(nest.row);
    const bool flat = std::ranges::all_of(subexpressions({load}), [&](Expr e) {
      const auto counts = [&](Expr at) {
        return at->kind == Kind::counter && (at->loops & loops) != 0;
      };
      return std::ranges::none_of(e->operands, counts) || is_flat(plan, nest, e, loops);
    });
    const auto later = (flat ? run_on : advance)(terms, nest, loops, turns);
    Term ahead = *load;
    Expr bytes = terms.constant(static_cast<std::int64_t>(size_of(buffer.dtype)));
    for (std::size_t j = 0; j < ahead.operands.size(); ++j) {
      const Expr now = ahead.operands[j];
      Expr at = terms.rewrite(is_index_check(now) ? now->operands[0] : now, [&](Expr e) {
        return e->kind == Kind::counter ? later[e->number] : nullptr;
      });
      // Another thread's row is left in that thread's cache.
      if (stage.owned_axis && is_index_check(now) &&
          now->operands == nest.writes[0].target->operands[*stage.owned_axis]->operands) {
        const Expr last = terms.apply(Op::sub, {terms.end(0), terms.constant(1)});
        at = terms.apply(Op::minimum, {terms.apply(Op::maximum, {at, terms.begin(0)}), last});
      }
      ahead.operands[j] = at;
      bytes = terms.apply(Op::mul, {bytes, terms.size(buffer.shape[j])});
    }
    found.push_back(
        {terms.make(ahead), terms.apply(Op::lt, {terms.constant(cached_bytes), bytes})});
  }
  return found;
}

}  // namespace keyrow::fuse
