#include "cuda/kernels/sums.h"

namespace keyrow::cuda {
namespace {

// A bit for each slot that 16 bits hold the root of.
template <class Formula>
constexpr unsigned squared_slots = [] {
  unsigned bits = 0;
  for (std::size_t s = 0; s != Formula::slots; ++s)
    bits |= unsigned{Formula::layout[s].squared} << s;
  return bits;
}();

template <class Formula>
KEYROW_DEVICE const Formula& formula_of(const StepRows<Formula>& k) {
  const Formula* const formula = std::get_if<Formula>(&global(k.step)->formula);
  if (formula == nullptr) __builtin_unreachable();
  return *formula;
}

template <int W, class Formula>
KEYROW_DEVICE Floats<W> gradient(const StepRows<Formula>& k, std::size_t i, unsigned column) {
  if (k.grads.starts != nullptr) return sum_of_segment<W, true, 4>(k, k.grads, i, column);
  return read<W>(k.grads.source.data, Dtype::float32, (i * k.grads.source.stride) + column);
}

// Steps a piece of a row. With `Plain`, its values and its state are float32.
template <int W, bool Plain, class Formula>
KEYROW_DEVICE void step_piece(const Trained& to, const Formula& formula, std::size_t row,
                              std::size_t dim, unsigned column, const Floats<W>& g) {
  constexpr int slots = Formula::slots;
  const Target values{to.values.data, 0, Plain ? Dtype::float32 : to.values.dtype};
  const Target kept{to.state.data, 0, Plain ? Dtype::float32 : to.state.dtype};
  const bool narrow_state = kept.dtype != Dtype::float32;
  const auto is_root = [&](unsigned s) {
    return narrow_state && ((squared_slots<Formula> >> s) & 1U) != 0;
  };
  const auto slot_at = [&](int s) { return (((row * slots) + s) * dim) + column; };
  // The last element of each array of slots is only there for a formula with no state.
  Stored<W> stored[slots + 1];
  unrolled<slots>([&](int s) { stored[s] = Stored<W>::load(kept.data, kept.dtype, slot_at(s)); });
  stored[slots] = Stored<W>::load(values.data, values.dtype, (row * dim) + column);
  const Key key = Plain ? 0 : to.infos[row].key;

  Floats<W> w = stored[slots].widen(values.dtype);
  Floats<W> state[slots + 1];
  unrolled<slots>([&](int s) { state[s] = stored[s].widen(kept.dtype); });
  unrolled<W>([&](int j) {
    Float value = w.at[j];
    Float own[slots + 1];
    unrolled<slots>([&](int s) { own[s] = state[s].at[j] * (is_root(s) ? state[s].at[j] : 1); });
    formula(value, own, Float(g.at[j]));
    unrolled<slots>([&](int s) {
      const bool float16 = kept.dtype == Dtype::float16;
      if (!is_root(s) && float16) own[s] = saturated(own[s]);
      state[s].at[j] = (is_root(s) ? stored_root(own[s], float16) : own[s]).value;
    });
    w.at[j] = value.value;
  });

  const std::uint64_t stream = Plain ? 0 : rounding_stream(*to.seed, key);
  const auto noise = [&](int j) { return rounding_noise(stream, Bits(j), column); };
  // Always stochastic: rounded to nearest, a slow average would never move.
  unrolled<slots>([&](int s) {
    Stored<W>::stochastic(state[s], kept.dtype, [&](int j) {
      return Noise<Bits>::for_state(noise(j));
    }).store(kept, slot_at(s));
  });
  const Stored<W> result =
      to.stochastic ? Stored<W>::stochastic(
                          w, values.dtype, [&](int j) { return Noise<Bits>::for_values(noise(j)); })
                    : Stored<W>::nearest(w, values.dtype);
  result.store(values, (row * dim) + column);
  if (column == 0 && to.mark) to.infos[row].changed = all_chains;
}

template <bool Plain, class Formula>
KEYROW_DEVICE void step_rows(const StepRows<Formula>& k, const Grid& grid) {
  each_piece(grid, k.count.get(), k.plan, [&]<int W>(Width<W>, std::size_t i, unsigned column) {
    const Slot row = global(k.slots)[i];
    step_piece<W, Plain>(k.to, formula_of(k), row, k.plan.dim, column, gradient<W>(k, i, column));
  });
}

// A first pass over the row gives its rate. A thread with several pieces sums all but its last
// again.
template <bool Plain>
KEYROW_DEVICE void step_rows(const StepRows<RowwiseAdagradStep>& k, const Grid& grid) {
  const unsigned dim = k.plan.dim;
  const unsigned lanes = row_sum_lanes(dim);
  const Dtype dtype = Plain ? Dtype::float32 : k.to.values.dtype;
  with_width(k.plan, [&]<int W>(Width<W>) {
    grid.each_group(k.count.get(), lanes, [&](std::size_t i, unsigned lane) {
      const std::size_t row = global(k.slots)[i];
      float* const kept = global(static_cast<float*>(k.to.state.data)) + row;
      float sum = lane == 0 ? *kept : 0;
      float squares = 0;
      Floats<W> g{};
      unsigned last = 0;
      each_summed_piece<W>(dim, lanes, lane, [&](unsigned column) {
        const auto stored = Stored<W>::load(k.to.values.data, dtype, (row * dim) + column);
        g = gradient<W>(k, i, last = column);
        const Floats<W> w = stored.widen(dtype);
        unrolled<W>([&](int j) {
          const float d = formula_of(k).descent(Float(w.at[j]), Float(g.at[j])).value;
          squares = fmaf(d, d, squares);
        });
      });
      sum = sum_over_lanes(sum, lanes);
      const SgdStep step =
          formula_of(k).for_row(sum, sum_over_lanes(squares, lanes) / static_cast<float>(dim));
      if (lane == 0) *kept = sum;
      each_summed_piece<W>(dim, lanes, lane, [&](unsigned column) {
        step_piece<W, Plain>(k.to, step, row, dim, column,
                             column == last ? g : gradient<W>(k, i, column));
      });
    });
  });
}

}  // namespace

template <class Formula>
KEYROW_DEVICE void run(const StepRows<Formula>& k, const Grid grid) {
  with_flag(k.to.values.dtype == Dtype::float32 && k.to.state.dtype == Dtype::float32,
            [&](auto plain) { step_rows<plain.value>(k, grid); });
}

KEYROW_KERNEL(StepRows<AdamWStep<false>>);
KEYROW_KERNEL(StepRows<AdamWStep<true>>);
KEYROW_KERNEL(StepRows<SgdStep>);
KEYROW_KERNEL(StepRows<MomentumStep>);
KEYROW_KERNEL(StepRows<AdagradStep>);
KEYROW_KERNEL(StepRows<FtrlStep>);
KEYROW_KERNEL(StepRows<RowwiseAdagradStep>);

}  // namespace keyrow::cuda
