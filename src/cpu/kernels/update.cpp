// Runs an optimizer's formula over rows: one pass that reads and writes each value once.
#include "cpu/kernels/pairs.h"

namespace keyrow::cpu::KEYROW_TARGET {
namespace {

constexpr Dtype wide = Dtype::float32;

template <class Array>
struct State : Array {
  template <std::size_t N, bool Squared>
  [[nodiscard]] KEYROW_INLINE Strip<N> read(std::size_t at) const {
    const auto x = this->template load<N>(at);
    return Squared && !this->is(wide) ? x * x : x;
  }

  template <bool Squared, std::size_t N>
  KEYROW_INLINE void write(std::size_t at, Strip<N> x, const StripNoise<N>& noise) const {
    if (Squared && !this->is(wide)) x = stored_root(x, this->is(Dtype::float16));
    if (!Squared && this->is(Dtype::float16)) x = saturated(x);
    this->store(at, x, noise);
  }
};

template <class Strips, class Values>
KEYROW_INLINE float mean_square(const Descent& descent, const Strips& strips, const Values& values,
                                std::size_t row, const float* grad) {
  auto lines = reg::broadcast<line_floats>(0.0F);
  float rest = 0;
  strips.each([&](auto lanes, std::size_t column) KEYROW_LAMBDA {
    const auto d =
        descent(values.template load<lanes>(row + column), reg::load<lanes>(grad + column));
    if constexpr (lanes == line_floats) {
      lines = fma(d, d, lines);
    } else {
      rest += first_lane(reduce_sum(d * d));
    }
  });
  if (strips.dim >= line_floats) rest += first_lane(reduce_sum(lines));
  return rest / static_cast<float>(strips.dim);
}

template <class Formula, Dtype ValueType, Dtype StateType>
struct Update {
  static constexpr bool narrow = ValueType != wide || StateType != wide;

  Formula formula;
  Trained to;
  StepBlock batch;
  std::size_t ahead;

  template <class Strips>
  KEYROW_INLINE void operator()(const Strips& strips) const {
    for (std::size_t i = 0; i < batch.count; ++i) {
      const Slot row = batch.slots[i];
      const Slot later = batch.slots[std::min(i + ahead, batch.known - 1)];
      if (narrow || to.mark) __builtin_prefetch(to.infos + later);
      if (to.mark) to.infos[row].changed = all_chains;
      if constexpr (rowwise_formula<Formula>) {
        auto* const sums = static_cast<float*>(to.state.data);
        __builtin_prefetch(sums + later, to_write);
        const float mean =
            mean_square(formula.descent, strips, Access<Target, ValueType>{to.values},
                        row * strips.dim, batch.grads[i]);
        step_row(formula.for_row(sums[row], mean), strips, i, later);
      } else {
        step_row(formula, strips, i, later);
      }
    }
  }

  template <class F, class Strips>
  KEYROW_INLINE void step_row(const F& step, const Strips& strips, std::size_t i,
                              Slot later) const {
    const std::size_t dim = strips.dim;
    const std::size_t row = batch.slots[i];
    const float* const grad = batch.grads[i];
    const float* const next_grad = batch.grads[std::min(i + (ahead / 2), batch.count - 1)];
    const float* const later_grad = batch.later_grad(i);
    const std::uint64_t stream = narrow ? rounding_stream(*to.seed, to.infos[row].key) : 0;
    const auto slot = [&](std::size_t r, std::size_t s)
                          KEYROW_LAMBDA { return ((r * F::slots) + s) * dim; };
    const auto fetch_line = [&](std::size_t column) KEYROW_LAMBDA {
      // The next block's gradients go to the L2 cache. A busy core drops some of those prefetches,
      // so each is repeated shortly before its turn.
      __builtin_prefetch(later_grad + column, to_read, 2);
      __builtin_prefetch(next_grad + column);
      Access<Target, ValueType>{to.values}.template fetch<1, to_write>((later * dim) + column);
      [&]<std::size_t... S>(std::index_sequence<S...>) KEYROW_LAMBDA {
        (Access<Target, StateType>{to.state}.template fetch<1, to_write>(slot(later, S) + column),
         ...);
      }(std::make_index_sequence<F::slots>{});
    };
    fetch_line(dim - 1);  // A row may straddle one line more than its size needs.
    strips.each([&](auto lanes, std::size_t column) KEYROW_LAMBDA {
      constexpr bool paired = ValueType == Dtype::bfloat16 && lanes == 2 * native_floats &&
                              (StateType == ValueType || F::slots == 0);
      const std::conditional_t<paired, Pairs, Access<Target, ValueType>> values{to.values};
      const State<std::conditional_t<paired, Pairs, Access<Target, StateType>>> state{to.state};
      if (column % line_floats == 0) {
        for (std::size_t k = 0; k < lanes; k += line_floats) fetch_line(column + k);
      }
      auto w = values.template load<lanes>((row * dim) + column);
      auto g = values.ordered(reg::load<lanes>(grad + column));
      if constexpr (narrow) g = with_plain_nans(g);
      const auto noise = rounding_noise(stream, values.ordered(reg::sequence<lanes>(0U)),
                                        static_cast<std::uint32_t>(column));
      [&]<std::size_t... S>(std::index_sequence<S...>) KEYROW_LAMBDA {
        // The last element is only there for a formula with no state.
        decltype(w) slots[] = {
            state.template read<lanes, F::layout[S].squared>(slot(row, S) + column)..., w};
        step(w, slots, g);
        // Always stochastic: rounded to nearest, a slow average would never move.
        (state.template write<F::layout[S].squared>(slot(row, S) + column, slots[S],
                                                    StripNoise<lanes>::for_state(noise)),
         ...);
      }(std::make_index_sequence<F::slots>{});
      if constexpr (ValueType == any_dtype) {
        if (!to.stochastic) return values.store((row * dim) + column, w);
      }
      values.store((row * dim) + column, w, StripNoise<lanes>::for_values(noise));
    });
  }
};

// 16-bit updates are bound by their instructions, so the usual pairs of types get their own code.
// The narrowest vectors, which convert float16 slowly anyway, do without.
template <class Formula>
void update_with(const Plan& plan, const Formula& formula, const Trained& to,
                 const StepBlock& batch) {
  constexpr bool typed_state = Formula::slots != 0 && !rowwise_formula<Formula>;
  const Dtype state = typed_state ? to.state.dtype : wide;
  const auto run_as = [&]<Dtype V, Dtype S>(Typed<V>, Typed<S>) {
    if (V != any_dtype && (V != to.values.dtype || S != state || !to.stochastic)) return false;
    // Pairs need two registers. For float16 so many would be spilled.
    run(FewStrips<(V == Dtype::bfloat16 ? 2 : 1) * native_floats>{plan.dim},
        Update<Formula, V, S>{formula, to, batch, plan.prefetch});
    return true;
  };
  const auto run_narrow = [&](auto type) {
    if constexpr (typed_state) {
      if (run_as(type, type)) return true;
    }
    return run_as(type, Typed<wide>{});
  };

  if (to.values.dtype == wide && state == wide) {
    return with_strips<line_floats>(plan,
                                    Update<Formula, wide, wide>{formula, to, batch, plan.prefetch});
  }
  if constexpr (native_floats > 4) {
    if (run_narrow(Typed<Dtype::float16>{}) || run_narrow(Typed<Dtype::bfloat16>{})) return;
  }
  run_as(Typed<any_dtype>{}, Typed<any_dtype>{});
}

}  // namespace

void update(const Plan& plan, const Step& step, const Trained& to, const StepBlock& batch) {
  std::visit([&](const auto& formula) { update_with(plan, formula, to, batch); }, step);
}

}  // namespace keyrow::cpu::KEYROW_TARGET
