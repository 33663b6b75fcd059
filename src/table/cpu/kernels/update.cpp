// Runs an optimizer's formula over rows: one pass that reads and writes each value once.
#include "table/cpu/kernels/access.h"

namespace keyrow::cpu::KEYROW_TARGET {
namespace {

// Optimizer state, of which 16 bits hold the square root where the slot is `squared`: float16
// would flush the square of a typical gradient to zero.
template <bool Narrow>
struct State : Access<Target, Narrow> {
  template <std::size_t N, bool Squared>
  [[nodiscard]] KEYROW_INLINE Strip<N> read(std::size_t at) const {
    const auto x = this->template load<N>(at);
    return Squared && !this->is(Dtype::float32) ? x * x : x;
  }

  // Always stochastic: rounded to nearest, a slow average would never move.
  template <bool Squared, std::size_t N>
  KEYROW_INLINE void write(std::size_t at, const Strip<N>& x,
                           const reg::basic_reg<std::uint32_t, N>& noise) const {
    if (!Squared || this->is(Dtype::float32)) return this->store(at, x, noise);
    // A root rounded to zero beside a moment rounded up would make a huge step.
    const float least = this->is(Dtype::float16) ? 0x1p-24F : 0.0F;
    const auto root = sqrt(x);
    this->store(at, select(root < least, least, root), noise);
  }
};

template <class Formula, class Strips, bool Narrow>
struct RowUpdate {
  Strips strips;
  Access<Target, Narrow> values;
  State<Narrow> state;
  bool stochastic;

  // `now` and `later` are the first elements of this row and of one to fetch.
  KEYROW_INLINE void operator()(const Formula& step, std::size_t now, std::size_t later,
                                const float* grad, std::uint64_t stream) const {
    strips.each([&](auto lanes, std::size_t column) KEYROW_LAMBDA {
      const auto slot = [&](std::size_t row, std::size_t s) KEYROW_LAMBDA {
        return (row * Formula::slots) + (s * strips.dim) + column;
      };
      const auto noise =
          random_bits(stream, reg::sequence<lanes>(static_cast<std::uint32_t>(column)));
      values.template fetch<lanes, to_write>(later + column);
      auto w = values.template load<lanes>(now + column);
      [&]<std::size_t... S>(std::index_sequence<S...>) KEYROW_LAMBDA {
        (state.template fetch<lanes, to_write>(slot(later, S)), ...);
        // The last element is only there for a formula with no state.
        decltype(w) moments[] = {
            state.template read<lanes, Formula::layout[S].squared>(slot(now, S))..., w};
        step(w, moments, reg::load<lanes>(grad + column));
        (state.template write<Formula::layout[S].squared>(slot(now, S), moments[S],
                                                          noise & 0xFFFFU),
         ...);
      }(std::make_index_sequence<Formula::slots>{});
      stochastic ? values.store(now + column, w, noise >> 16) : values.store(now + column, w);
    });
  }
};

template <class Strips, class Values>
KEYROW_INLINE float mean_square(const Strips& strips, const Descent& descent, const Values& values,
                                std::size_t row, const float* grad) {
  auto wide = reg::broadcast<line_floats>(0.0F);
  float rest = 0;
  strips.each([&](auto lanes, std::size_t column) KEYROW_LAMBDA {
    const auto d = descent(values.template load<lanes>(row + column), reg::load<lanes>(grad + column));
    if constexpr (lanes == line_floats) {
      wide = fma(d, d, wide);
    } else {
      rest += first_lane(reduce_sum(d * d));
    }
  });
  if (strips.dim >= line_floats) rest += first_lane(reduce_sum(wide));
  return rest / static_cast<float>(strips.dim);
}

template <class Formula>
void update_with(const Plan& plan, const Formula step, const Trained to, const Row* rows,
                 std::size_t count, std::size_t known, const float* grads) {
  using Elementwise = std::conditional_t<rowwise_formula<Formula>, SgdStep, Formula>;
  const bool any_narrow = to.values.dtype != Dtype::float32 || to.state.dtype != Dtype::float32;
  with_access<line_floats>(
      plan, any_narrow, [=, ahead = plan.prefetch](auto strips, auto narrow) KEYROW_LAMBDA {
        const RowUpdate<Elementwise, decltype(strips), narrow> row_update{
            strips, {to.values}, {{to.state}}, narrow && to.stochastic};
        for (std::size_t i = 0; i < count; ++i) {
          const Row now = rows[i];
          const Row later = rows[std::min(i + ahead, known - 1)];
          const float* const grad = grads + (i * strips.dim);
          if (narrow || to.mark) __builtin_prefetch(to.infos + later);
          if (to.mark) to.infos[now].changed = 1;
          const std::uint64_t stream = narrow ? row_stream(to.seed, to.infos[now].key) : 0;
          const auto elementwise = [&]() KEYROW_LAMBDA {
            if constexpr (rowwise_formula<Formula>) {
              auto* const sums = static_cast<float*>(to.state.data);
              __builtin_prefetch(sums + later, to_write);
              return step.for_row(sums[now], mean_square(strips, step.descent, row_update.values,
                                                         now * strips.dim, grad));
            } else {
              return step;
            }
          }();
          row_update(elementwise, now * strips.dim, later * strips.dim, grad, stream);
        }
      });
}

}  // namespace

void update(const Plan& plan, const Step& any_step, const Trained& to, const Row* rows,
            std::size_t count, std::size_t known, const float* grads) {
  std::visit([&](const auto& step) { update_with(plan, step, to, rows, count, known, grads); },
             any_step);
}

}  // namespace keyrow::cpu::KEYROW_TARGET
