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

template <int W, class Formula>
KEYROW_DEVICE Floats<W> gradient(const StepRows<Formula>& k, std::size_t i, unsigned column) {
  if (k.grads.starts != nullptr) return sum_of_segment<W, true>(k, k.grads, i, column);
  return read<W>(k.grads.source.data, Dtype::float32, (i * k.grads.source.stride) + column);
}

}  // namespace

template <class Formula>
KEYROW_DEVICE void run(const StepRows<Formula> k, const Grid grid) {
  constexpr int slots = Formula::slots;
  const Trained& to = k.to;
  const std::size_t dim = k.plan.dim;
  const bool narrow_state = to.state.dtype != Dtype::float32;
  const auto is_root = [&](unsigned s) {
    return narrow_state && ((squared_slots<Formula> >> s) & 1U) != 0;
  };

  each_piece(grid, k.count.get(), k.plan, [&]<int W>(Width<W>, std::size_t i, unsigned column) {
    const std::size_t row = k.slots[i];
    const auto slot_at = [&](int s) { return (((row * slots) + s) * dim) + column; };
    // The last element of each array of slots is only there for a formula with no state.
    Stored<W> stored[slots + 1];
    unrolled<slots>(
        [&](int s) { stored[s] = Stored<W>::load(to.state.data, to.state.dtype, slot_at(s)); });
    stored[slots] = Stored<W>::load(to.values.data, to.values.dtype, (row * dim) + column);
    const bool narrow = narrow_state || to.values.dtype != Dtype::float32;
    const Key key = narrow ? to.infos[row].key : 0;
    const Floats<W> g = gradient<W>(k, i, column);
    if (to.mark && column == 0) to.infos[row].changed = 1;

    Formula formula = k.formula;
    if constexpr (std::is_same_v<Formula, SgdStep>) {
      if (k.rates != nullptr) formula.rate = k.rates[i];
    }
    Floats<W> w = stored[slots].widen(to.values.dtype);
    Floats<W> state[slots + 1];
    unrolled<slots>([&](int s) { state[s] = stored[s].widen(to.state.dtype); });
    unrolled<W>([&](int j) {
      Float value = w.at[j];
      Float own[slots + 1];
      unrolled<slots>([&](int s) { own[s] = state[s].at[j] * (is_root(s) ? state[s].at[j] : 1); });
      formula(value, own, Float(g.at[j]));
      unrolled<slots>([&](int s) {
        const bool float16 = to.state.dtype == Dtype::float16;
        if (!is_root(s) && float16) own[s] = saturated(own[s]);
        state[s].at[j] = (is_root(s) ? stored_root(own[s], float16) : own[s]).value;
      });
      w.at[j] = value.value;
    });

    const std::uint64_t stream = rounding_stream(to.seed, key);
    const auto noise = [&](int j) { return rounding_noise(stream, Bits(j), column); };
    // Always stochastic: rounded to nearest, a slow average would never move.
    unrolled<slots>([&](int s) {
      Stored<W>::stochastic(state[s], to.state.dtype, [&](int j) {
        return noise(j) & 0xFFFFU;
      }).store(to.state, slot_at(s));
    });
    const Stored<W> result =
        to.stochastic
            ? Stored<W>::stochastic(w, to.values.dtype, [&](int j) { return noise(j) >> 16; })
            : Stored<W>::nearest(w, to.values.dtype);
    result.store(to.values, (row * dim) + column);
  });
}

KEYROW_DEVICE void run(const RowRates k, const Grid grid) {
  grid.each_group(k.count.get(), row_sum_lanes, [&](std::size_t i, unsigned lane) {
    const std::size_t row = k.slots[i];
    float squares = 0;
    for (unsigned column = lane; column < k.plan.dim; column += row_sum_lanes) {
      const Float w =
          read<1>(k.to.values.data, k.to.values.dtype, (row * k.plan.dim) + column).at[0];
      const float d = k.formula.descent(w, Float(gradient<1>(k, i, column).at[0])).value;
      squares = fmaf(d, d, squares);
    }
    const float mean = sum_over_lanes(squares) / static_cast<float>(k.plan.dim);
    if (lane == 0)
      k.rates[i] = k.formula.for_row(static_cast<float*>(k.to.state.data)[row], mean).rate;
  });
}

KEYROW_KERNEL(StepRows<AdamWStep<false>>);
KEYROW_KERNEL(StepRows<AdamWStep<true>>);
KEYROW_KERNEL(StepRows<SgdStep>);
KEYROW_KERNEL(StepRows<MomentumStep>);
KEYROW_KERNEL(StepRows<AdagradStep>);
KEYROW_KERNEL(StepRows<FtrlStep>);
KEYROW_KERNEL(RowRates);

}  // namespace keyrow::cuda
