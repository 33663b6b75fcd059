#include "table/cuda/kernels/segments.h"
#include "table/cuda/kernels/sums.h"

namespace keyrow::cuda {

// Within each run_length entries, at most one run starts that is not its segment's first.
template <int W>
KEYROW_DEVICE void run(const SumRuns<W>& k) {
  const Runs& in = k.runs;
  const std::size_t segments = in.count.get();
  if (segments == 0) return;
  each_piece<W>(
      (in.entries + run_length - 1) / run_length, k.plan, [&](std::size_t i, unsigned column) {
        const auto window = static_cast<std::uint32_t>(i * run_length);
        const std::size_t segment = segment_of(window, in.starts, segments);
        const std::uint32_t first = in.starts[segment];
        const std::uint32_t start = window + (first % run_length);
        if (first >= window || start >= in.starts[segment + 1]) return;
        simt::store(in.later_runs + (i * k.plan.dim) + column,
                    sum_of_run<W, false>(in, start, in.starts[segment + 1], k.plan.dim, column));
      });
}

template <int W>
KEYROW_DEVICE void run(const Sum<W>& k) {
  each_piece<W>(k.runs.count.get(), k.plan, [&](std::size_t segment, unsigned column) {
    Floats<W> total = sum_of_segment<W, false>(k.runs, segment, k.plan.dim, column);
    if (k.lengths != nullptr && k.lengths[segment] > 1) {
      unrolled<W>([&](int j) { total.at[j] /= static_cast<float>(k.lengths[segment]); });
    }
    simt::store(k.out + (segment * k.plan.dim) + column, total);
  });
}

template <int W>
KEYROW_DEVICE void run(const Max<W>& k) {
  const Runs& in = k.runs;
  each_piece<W>(in.count.get(), k.plan, [&](std::size_t segment, unsigned column) {
    Floats<W> best{};
    simt::Pack<std::uint32_t, W> winners{};
    bool first = true;
    for (std::uint32_t i = in.starts[segment]; i < in.starts[segment + 1]; ++i) {
      if (in.rows[i] == padding_row) continue;
      const Floats<W> x =
          read<W>(in.source.data, in.source.dtype, (in.rows[i] * in.stride) + column);
      unrolled<W>([&](int j) {
        // NaN wins, and of equal values the first.
        if (first || x.at[j] > best.at[j] || x.at[j] != x.at[j]) {
          best.at[j] = x.at[j];
          winners.at[j] = i;
        }
      });
      first = false;
    }
    const std::size_t at = (segment * k.plan.dim) + column;
    simt::store(k.out + at, best);
    if (k.winners != nullptr) simt::store(k.winners + at, winners);
  });
}

KEYROW_DEVICE void run(const Dot& k) {
  const Runs& in = k.runs;
  each_group(in.entries, row_sum_lanes, [&](std::size_t i, unsigned lane) {
    const float* const grad = k.grads + (segment_of(i, in.starts, in.count.get()) * k.dim);
    float total = 0;
    for (unsigned column = lane; column < k.dim; column += row_sum_lanes) {
      total =
          fmaf(read<1>(in.source.data, in.source.dtype, (in.rows[i] * in.stride) + column).at[0],
               grad[column], total);
    }
    total = sum_over_lanes(total);
    if (lane == 0) k.out[i] = total;
  });
}

KEYROW_KERNEL_AT_EACH_WIDTH(SumRuns);
KEYROW_KERNEL_AT_EACH_WIDTH(Sum);
KEYROW_KERNEL_AT_EACH_WIDTH(Max);
KEYROW_KERNEL(Dot);

}  // namespace keyrow::cuda
