// The formulas that an update kernel can run. Each has `slots` state values for each row element.
#pragma once

#include <variant>

#include "table/formulas/adamw.h"

namespace keyrow {

using Step = std::variant<AdamWStep<false>, AdamWStep<true>>;

}  // namespace keyrow
