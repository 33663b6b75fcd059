// Kernels that run an optimizer's formula over distinct rows.
#pragma once

#include "table/cuda/kernels/reduce.h"
#include "table/formulas/step.h"

namespace keyrow::cuda {

struct Updating {
  Trained to;
  const Row* rows;
  Runs grads;    // A segment for each row, or with no `starts` a row of the source.
  float* rates;  // Of each row, for a row-wise formula.
};

// Sums each row's gradient, and reads and writes each value once.
template <int W, class Formula>
struct Update : Updating {
  LanePlan plan;
  Formula formula;
};

// The first half of a row-wise step. The second is an SgdStep at these rates.
struct RowRates : Updating {
  unsigned dim;
  RowwiseAdagradStep formula;
};

}  // namespace keyrow::cuda
