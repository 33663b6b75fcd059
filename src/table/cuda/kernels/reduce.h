// Kernels that reduce segments of rows, in the order in which the CPU does.
#pragma once

#include "table/cuda/kernels/views.h"
#include "table/operands.h"
#include "table/plan.h"

namespace keyrow::cuda {

// The threads that sum along a row. No plan changes it, so no plan changes a sum.
inline constexpr unsigned row_sum_lanes = 16;

struct Runs : Segments {
  Count count;
  std::size_t stride;  // Of the source, in elements.
  // The sum of the run that starts at entry i is row i / run_length, unless it is its segment's
  // first. SumRuns makes them side by side, so that a hot key does not hold up the batch.
  float* later_runs = nullptr;
};

template <int W>
struct SumRuns {
  Runs runs;
  LanePlan plan;
};

template <int W>
struct Sum {
  Runs runs;
  LanePlan plan;
  const std::uint32_t* lengths;  // If set, a mean.
  float* out;
};

// Passes over padding.
template <int W>
struct Max {
  Runs runs;
  LanePlan plan;
  float* out;
  std::uint32_t* winners;  // If set, it gets the entry behind each element of `out`.
};

// out[i] is the dot product of entry i with its segment's row of `grads`.
struct Dot {
  Runs runs;
  unsigned dim;
  const float* grads;
  float* out;
};

}  // namespace keyrow::cuda
