// Launches the kernels that walk rows, each by its plan.
#pragma once

#include <functional>

#include "runtime/cuda/call.h"
#include "table/cuda/kernels/reduce.h"
#include "table/cuda/kernels/rows.h"
#include "table/cuda/kernels/update.h"

namespace keyrow::cuda {

// If set, it may put another plan in the place of the chosen one, for tests and benchmarks. It must
// not choose a greater width.
std::function<LanePlan(LanePlan)>& replan();

void copy_rows(Call& call, const Copying& copying, std::size_t dim);

// The memory for the later_runs of so many entries.
Array<float> room_for_runs(Call& call, std::size_t entries, std::size_t dim);

void sum_segments(Call& call, const Runs& runs, std::size_t dim, const std::uint32_t* lengths,
                  float* out);
void max_segments(Call& call, const Runs& runs, std::size_t dim, float* out,
                  std::uint32_t* winners);
void step_rows(Call& call, const Step& step, Updating updating, std::size_t dim);

}  // namespace keyrow::cuda
