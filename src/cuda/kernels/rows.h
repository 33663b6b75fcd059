// Kernels that walk rows. They sum in the order in which the CPU does.
#pragma once

#include "cuda/kernels/launch.h"
#include "pipeline/plan.h"

namespace keyrow::cuda {

// The threads that sum along a row. No plan changes it, so no plan changes a sum.
inline constexpr unsigned row_sum_lanes = 16;

struct Walk {
  LanePlan plan;
  // The sum of the run that starts at entry i is row i / run_length, unless it is its segment's
  // first. SumRuns makes them side by side, so that a hot key does not hold up the batch.
  float* later_runs = nullptr;
};

struct SumRuns : Walk {
  Count count;
  Segments segments;
};

struct MoveRows : Walk {
  Move job;
};

// Sums each row's gradient, and reads and writes each value once.
template <class Formula>
struct StepRows : Walk {
  Count count;
  const Slot* slots;
  Segments grads;
  Trained to;
  Formula formula;
  float* rates;  // Of each row, if its formula is row-wise.
};

// The first half of a row-wise step. The second is an SgdStep at these rates.
using RowRates = StepRows<RowwiseAdagradStep>;

}  // namespace keyrow::cuda
