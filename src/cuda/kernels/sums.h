// The sum of a segment, which pooling and the update share.
#pragma once

#include "cuda/kernels/access.h"
#include "cuda/kernels/rows.h"

namespace keyrow::cuda {

// With `Plain`, the source is float32 and has no winners.
template <int W, bool Plain>
KEYROW_DEVICE Floats<W> sum_of_run(const Segments& in, std::uint32_t first, std::uint32_t end,
                                   unsigned dim, unsigned column) {
  const Dtype dtype = Plain ? Dtype::float32 : in.source.dtype;
  const std::uint32_t* const rows = global(in.rows);
  const auto load = [&](std::uint32_t i) {
    return Stored<W>::load(in.source.data, dtype, (rows[i] * in.source.stride) + column);
  };
  Floats<W> total{};
  const auto add = [&](std::uint32_t i, const Stored<W>& piece) {
    Floats<W> x = piece.widen(dtype);
    if (!Plain && in.winners != nullptr) {
      const auto winners =
          simt::load<W>(global(in.winners) + (std::size_t{rows[i]} * dim) + column);
      unrolled<W>([&](int j) { x.at[j] = winners.at[j] == in.names[i] ? x.at[j] : 0; });
    }
    const float weight = in.weights != nullptr ? global(in.weights)[i] : 1;
    unrolled<W>([&](int j) { total.at[j] = fmaf(x.at[j], weight, total.at[j]); });
  };

  constexpr int in_flight = 4;
  const std::uint32_t last = end - first > run_length ? first + run_length : end;
  std::uint32_t i = first;
  for (; i + in_flight <= last; i += in_flight) {
    Stored<W> pieces[in_flight];
    unrolled<in_flight>([&](int j) { pieces[j] = load(i + j); });
    unrolled<in_flight>([&](int j) { add(i + j, pieces[j]); });
  }
#pragma unroll 1
  for (; i < last; ++i) add(i, load(i));
  return total;
}

template <int W, bool Plain>
KEYROW_DEVICE Floats<W> sum_of_segment(const Walk& walk, const Segments& in, std::size_t segment,
                                       unsigned column) {
  const unsigned dim = walk.plan.dim;
  const std::uint32_t first = in.starts[segment];
  const std::uint32_t end = in.starts[segment + 1];
  Floats<W> total = sum_of_run<W, Plain>(in, first, end, dim, column);
#pragma unroll 4
  for (std::size_t start = first + run_length; start < end; start += run_length) {
    const Floats<W> later =
        simt::load<W>(global(walk.later_runs) + (start / run_length * dim) + column);
    unrolled<W>([&](int j) { total.at[j] += later.at[j]; });
  }
  return total;
}

// Each lane of a group of row_sum_lanes gets the sum of all.
KEYROW_DEVICE float sum_over_lanes(float mine) {
  const unsigned group = ((1U << row_sum_lanes) - 1)
                         << (threadIdx.x % warp_lanes / row_sum_lanes * row_sum_lanes);
  KEYROW_UNROLLED
  for (unsigned flip = row_sum_lanes / 2; flip != 0; flip /= 2)
    mine += __shfl_xor_sync(group, mine, flip);
  return mine;
}

}  // namespace keyrow::cuda
