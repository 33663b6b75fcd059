// The formulas of docs/optimizers.md in float64, on one row.
#pragma once

#include <vector>

#include "keyrow/optimizer.h"

namespace keyrow::test {

using Doubles = std::vector<double>;

// The numbers that an optimizer keeps for a row.
std::size_t state_size(const Optimizer& optimizer, std::size_t dim);

// Step `t`, from 1. `state` has one slot after the other.
void step_row(const Optimizer& optimizer, double t, Doubles gradient, Doubles& w, Doubles& state);

}  // namespace keyrow::test
