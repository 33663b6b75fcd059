#include "cuda/kernels/sums.h"

namespace keyrow::cuda {
namespace {

KEYROW_DEVICE void move_rows(const Walk& walk, const Copy k, const Grid& grid) {
  each_piece(grid, k.count.get(), walk.plan, [&]<int W>(Width<W>, std::size_t i, unsigned column) {
    const std::size_t from = k.from_rows != nullptr ? k.from_rows[i] : i;
    const std::size_t to = k.to_rows != nullptr ? k.to_rows[i] : i;
    auto piece = Stored<W>::load(k.from.data, k.from.dtype, (from * k.from.stride) + column);
    if (k.from.dtype != k.to.dtype || k.lengths != nullptr) {
      Floats<W> x = piece.widen(k.from.dtype);
      if (k.lengths != nullptr && k.lengths[i] > 1) {
        const float scale = 1.0F / static_cast<float>(k.lengths[i]);
        unrolled<W>([&](int j) { x.at[j] *= scale; });
      }
      piece = Stored<W>::nearest(x, k.to.dtype);
    }
    piece.store(k.to, (to * k.to.stride) + column);
  });
}

template <int W>
KEYROW_DEVICE Floats<W> max_of_segment(const Reduce& k, std::size_t segment, unsigned column) {
  const Segments& in = k.segments;
  Floats<W> best{};
  simt::Pack<std::uint32_t, W> winners{};
  bool first = true;
  for (std::uint32_t i = in.starts[segment]; i < in.starts[segment + 1]; ++i) {
    if (in.rows[i] == padding_slot) continue;
    const Floats<W> x =
        read<W>(in.source.data, in.source.dtype, (in.rows[i] * in.source.stride) + column);
    unrolled<W>([&](int j) {
      // NaN wins, and of equal values the first.
      if (first || x.at[j] > best.at[j] || x.at[j] != x.at[j]) {
        best.at[j] = x.at[j];
        winners.at[j] = k.first_entry + i;
      }
    });
    first = false;
  }
  if (k.winners != nullptr) simt::store(k.winners + (segment * k.dim) + column, winners);
  return best;
}

KEYROW_DEVICE void move_rows(const Walk& walk, const Reduce k, const Grid& grid) {
  each_piece(
      grid, k.count.get(), walk.plan, [&]<int W>(Width<W>, std::size_t segment, unsigned column) {
        Floats<W> row = k.max ? max_of_segment<W>(k, segment, column)
                              : sum_of_segment<W, false>(walk, k.segments, segment, column);
        if (k.lengths != nullptr && k.lengths[segment] > 1) {
          unrolled<W>([&](int j) { row.at[j] /= static_cast<float>(k.lengths[segment]); });
        }
        simt::store(static_cast<float*>(k.out.data) + (segment * k.out.stride) + column, row);
      });
}

KEYROW_DEVICE void write(const Target& to, std::size_t row, unsigned column, float x) {
  Stored<1>::nearest({{x}}, to.dtype).store(to, (row * to.stride) + column);
}

}  // namespace

KEYROW_DEVICE void run(const MoveRows& k, const Grid grid) {
  const Walk walk{k.plan, k.later_runs};
  with_kind(k.job, [&](const auto& job) { move_rows(walk, job, grid); });
}

// Within each run_length entries, at most one run starts that is not its segment's first.
KEYROW_DEVICE void run(const SumRuns k, const Grid grid) {
  const Segments& in = k.segments;
  const std::size_t segments = k.count.get();
  if (segments == 0) return;
  each_piece(grid, (in.entries + run_length - 1) / run_length, k.plan,
             [&]<int W>(Width<W>, std::size_t i, unsigned column) {
               const auto window = static_cast<std::uint32_t>(i * run_length);
               const std::size_t segment = segment_of(window, in.starts, segments);
               const std::uint32_t first = in.starts[segment];
               const std::uint32_t start = window + (first % run_length);
               if (first >= window || start >= in.starts[segment + 1]) return;
               simt::store(
                   k.later_runs + (i * k.plan.dim) + column,
                   sum_of_run<W, false>(in, start, in.starts[segment + 1], k.plan.dim, column));
             });
}

KEYROW_DEVICE void run(const Dot k, const Grid grid) {
  const Segments& in = k.segments;
  grid.each_group(in.entries, row_sum_lanes, [&](std::size_t i, unsigned lane) {
    const float* const grad = static_cast<const float*>(k.grads.data) +
                              (segment_of(i, in.starts, k.count.get()) * k.grads.stride);
    float total = 0;
    for (unsigned column = lane; column < k.dim; column += row_sum_lanes) {
      const std::size_t at = (in.rows[i] * in.source.stride) + column;
      total = fmaf(read<1>(in.source.data, in.source.dtype, at).at[0], grad[column], total);
    }
    total = sum_over_lanes(total);
    if (lane == 0) k.out[i] = total;
  });
}

// A GPU's host never knows that all keys are new, so `out` is not set.
KEYROW_DEVICE void run(const Fill& k, const Grid grid) {
  const unsigned lanes = plain_lane_plan(k.dim).lanes;
  grid.each_group(k.count.get(), lanes, [&](std::size_t i, unsigned lane) {
    const Slot slot = k.slots[i];
    if (k.state.data != nullptr && slot < k.counts->end()) {
      for (unsigned column = lane; column < k.state.stride; column += lanes)
        write(k.state, slot, column, 0);
    }
    if (k.values.data == nullptr) return;
    const std::uint64_t stream = row_stream(k.seed, k.keys[i]);
    with_kind(k.draw, [&](const auto draw) {
      for (unsigned column = lane; column < k.dim; column += lanes)
        write(k.values, slot, column,
              draw(symmetric_unit(random_bits(stream, Bits(column)))).value);
    });
  });
}

KEYROW_KERNEL(MoveRows);
KEYROW_KERNEL(SumRuns);
KEYROW_KERNEL(Dot);
KEYROW_KERNEL(Fill);

}  // namespace keyrow::cuda
