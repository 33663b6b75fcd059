// Runs an optimizer's formula over rows: one pass that reads and writes each value once.
#include "table/cpu/kernels/strips.h"

namespace keyrow::cpu::KEYROW_TARGET {

void update(const Plan& plan, const Step& any_step, const Row* rows, std::size_t count,
            std::size_t known, const float* grads, float* values, float* state) {
  const auto update_with = [&]<class Formula>(const Formula& step) KEYROW_LAMBDA {
    with_strips<line_floats>(plan, [=, ahead = plan.prefetch](auto strips) KEYROW_LAMBDA {
      constexpr std::size_t slots = Formula::slots;
      const std::size_t dim = strips.dim;
      for (std::size_t i = 0; i < count; ++i) {
        const std::size_t now = rows[i] * dim;
        const std::size_t later = rows[std::min(i + ahead, known - 1)] * dim;
        strips.each([&](auto lanes, std::size_t column) KEYROW_LAMBDA {
          const auto slot = [&](std::size_t row, std::size_t s) KEYROW_LAMBDA {
            return state + (row * slots) + (s * dim) + column;
          };
          prefetch<lanes, to_write>(values + later + column);
          auto w = reg::load<lanes>(values + now + column);
          [&]<std::size_t... S>(std::index_sequence<S...>) KEYROW_LAMBDA {
            (prefetch<lanes, to_write>(slot(later, S)), ...);
            decltype(w) moments[] = {reg::load<lanes>(slot(now, S))...};
            step(w, moments, reg::load<lanes>(grads + (i * dim) + column));
            (store(slot(now, S), moments[S]), ...);
          }(std::make_index_sequence<slots>{});
          store(values + now + column, w);
        });
      }
    });
  };
  std::visit(update_with, any_step);
}

}  // namespace keyrow::cpu::KEYROW_TARGET
