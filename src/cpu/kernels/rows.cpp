// Kernels that write whole rows: copies and first values.
#include "cpu/kernels/decoder.h"

namespace keyrow::cpu::KEYROW_TARGET {

namespace {

template <class Strips, class In, class Out>
KEYROW_INLINE void copy_rows(const Strips& strips, const In& in, const Out& out, const Copy& job,
                             std::size_t begin, std::size_t end, std::size_t ahead) {
  const auto source = [&](std::size_t i) KEYROW_LAMBDA {
    return (job.from_rows != nullptr ? job.from_rows[i] : i) * job.from.stride;
  };
  const auto target = [&](std::size_t i) KEYROW_LAMBDA {
    return (job.to_rows != nullptr ? job.to_rows[i] : i) * job.to.stride;
  };
  // The hardware follows only rows that lie end to end.
  const bool fetch_in = job.from_rows != nullptr || job.from.stride != strips.dim;
  const bool fetch_out = job.to_rows != nullptr || job.to.stride != strips.dim;
  for (std::size_t i = begin; i < end; ++i) {
    const std::size_t later = std::min(i + ahead, job.count.most - 1);
    const std::size_t from = source(i);
    const std::size_t to = target(i);
    const std::size_t next_from = source(later);
    const std::size_t next_to = target(later);
    const bool scaled = job.lengths != nullptr && job.lengths[i] > 1;
    const float scale = scaled ? 1.0F / static_cast<float>(job.lengths[i]) : 1.0F;
    strips.each([&](auto lanes, std::size_t column) KEYROW_LAMBDA {
      if (fetch_in) in.template fetch<lanes>(next_from, column);
      if (fetch_out) out.template fetch<lanes, to_write>(next_to + column);
      auto strip = in.template load<lanes>(from, column);
      if (job.lengths != nullptr) strip = strip * scale;
      out.store(to + column, strip);
    });
  }
}

}  // namespace

void copy(const Plan& plan, const Copy& given, std::size_t begin, std::size_t end) {
  const auto rows = [=, job = given, ahead = plan.prefetch](auto strips, const auto& in,
                                                            auto known) KEYROW_LAMBDA {
    copy_rows(strips, in, Access<Target, known>{job.to}, job, begin, end, ahead);
  };
  if (is_quantised(given.from.dtype)) {
    return with_decoder(plan, given.from, [rows](auto strips, const auto& in) KEYROW_LAMBDA {
      rows(strips, in, Typed<Dtype::float32>{});
    });
  }
  const bool any_narrow = given.from.dtype != Dtype::float32 || given.to.dtype != Dtype::float32;
  with_access<4 * line_floats>(plan, any_narrow,
                               [rows, from = given.from](auto strips, auto known) KEYROW_LAMBDA {
                                 rows(strips, Access<Source, known>{from}, known);
                               });
}

namespace {

void write_units(const Plan& plan, std::uint64_t seed, const std::int64_t* keys, std::size_t count,
                 float* out) {
  with_strips<accumulator_floats>(plan, [=](auto strips) KEYROW_LAMBDA {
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
