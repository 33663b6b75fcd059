// Turns users' settings into the formulas that kernels run.
#pragma once

#include <cstddef>
#include <cstdint>

#include "keyrow/initializer.h"
#include "keyrow/optimizer.h"
#include "table/formulas/first_value.h"
#include "table/formulas/step.h"

namespace keyrow {

Draw draw_for(const Initializer& init);

// The formula of step t, which counts from 1.
Step step_for(const Optimizer& optimizer, std::uint64_t t);

std::size_t state_slots(const Optimizer& optimizer);

}  // namespace keyrow
