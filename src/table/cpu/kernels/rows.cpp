// Kernels that write whole rows: copies and first values.
#include "table/cpu/kernels/strips.h"

namespace keyrow::cpu::KEYROW_TARGET {

KEYROW_KERNEL void copy(const Plan& plan, const float* from, const Row* from_rows, float* to,
                        const Row* to_rows, std::size_t count) {
  with_strips<4 * line_floats>(plan, [=, ahead = plan.prefetch](auto strips) {
    for (std::size_t i = 0; i < count; ++i) {
      const float* const source = from + (from_rows[i] * strips.dim);
      const float* const later = from + (from_rows[std::min(i + ahead, count - 1)] * strips.dim);
      float* const target = to + ((to_rows != nullptr ? to_rows[i] : i) * strips.dim);
      strips.each([&](auto lanes, std::size_t column) {
        prefetch<lanes>(later + column);
        store(target + column, reg::load<lanes>(source + column));
      });
    }
  });
}

KEYROW_KERNEL void fill(const Plan& plan, const Draw& any_draw, std::uint64_t seed,
                        const std::int64_t* keys, std::size_t count, float* out) {
  const auto fill_with = [&](const auto& draw) {
    with_strips<2 * line_floats>(plan, [=](auto strips) {
      for (std::size_t i = 0; i < count; ++i) {
        const std::uint64_t stream = row_stream(seed, keys[i]);
        strips.each([&](auto lanes, std::size_t column) {
          const auto columns = reg::sequence<lanes>(static_cast<std::uint32_t>(column));
          store(out + (i * strips.dim) + column, draw(symmetric_unit(random_bits(stream, columns))));
        });
      }
    });
  };
  std::visit(fill_with, any_draw);
}

}  // namespace keyrow::cpu::KEYROW_TARGET
