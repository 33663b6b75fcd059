// Kernels that write whole rows: copies and first values.
#include "table/cpu/kernels/access.h"

namespace keyrow::cpu::KEYROW_TARGET {

void copy(const Plan& plan, Source from, const Row* from_rows, Target to, const Row* to_rows,
          std::size_t count) {
  const bool any_narrow = from.dtype != Dtype::float32 || to.dtype != Dtype::float32;
  with_access<4 * line_floats>(
      plan, any_narrow, [=, ahead = plan.prefetch](auto strips, auto known) KEYROW_LAMBDA {
        const Access<Source, known> in{from};
        const Access<Target, known> out{to};
        const auto start = [&](const Row* rows, std::size_t i) KEYROW_LAMBDA {
          return (rows != nullptr ? rows[i] : i) * strips.dim;
        };
        for (std::size_t i = 0; i < count; ++i) {
          const std::size_t later = std::min(i + ahead, count - 1);
          const std::size_t source = start(from_rows, i);
          const std::size_t target = start(to_rows, i);
          const std::size_t next = start(from_rows != nullptr ? from_rows : to_rows, later);
          strips.each([&](auto lanes, std::size_t column) KEYROW_LAMBDA {
            from_rows != nullptr ? in.template fetch<lanes>(next + column)
                                 : out.template fetch<lanes, to_write>(next + column);
            out.store(target + column, in.template load<lanes>(source + column));
          });
        }
      });
}

namespace {

void write_units(const Plan& plan, std::uint64_t seed, const std::int64_t* keys, std::size_t count,
                 float* out) {
  with_strips<2 * line_floats>(plan, [=](auto strips) KEYROW_LAMBDA {
    for (std::size_t i = 0; i < count; ++i) {
      const std::uint64_t stream = row_stream(seed, keys[i]);
      strips.each([&](auto lanes, std::size_t column) KEYROW_LAMBDA {
        const auto columns = reg::sequence<lanes>(static_cast<std::uint32_t>(column));
        store(out + (i * strips.dim) + column, symmetric_unit(random_bits(stream, columns)));
      });
    }
  });
}

template <class Formula>
void draw_in_place(const Formula draw, float* values, std::size_t count) {
  ManyStrips<accumulator_floats / 2>{count}.each([&](auto lanes, std::size_t at) KEYROW_LAMBDA {
    store(values + at, draw(reg::load<lanes>(values + at)));
  });
}

}  // namespace

// The rows are adjacent, so the costly second phase runs at full width however narrow they are.
void fill(const Plan& plan, const Draw& any_draw, std::uint64_t seed, const std::int64_t* keys,
          std::size_t count, float* out) {
  for (std::size_t at = 0; at < count; at += plan.block) {
    const std::size_t rows = std::min(plan.block, count - at);
    float* const values = out + (at * plan.dim);
    write_units(plan, seed, keys + at, rows, values);
    std::visit([&](const auto& draw) { draw_in_place(draw, values, rows * plan.dim); }, any_draw);
  }
}

}  // namespace keyrow::cpu::KEYROW_TARGET
