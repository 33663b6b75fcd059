// The formulas that an update kernel can run.
//
// formula(w, state, g) steps a strip of a row, with a strip in state[s] for each of its `slots`.
// A row-wise formula has for_row instead.
#pragma once

#include <variant>

#include "table/formulas/adagrad.h"
#include "table/formulas/adamw.h"
#include "table/formulas/ftrl.h"
#include "table/formulas/sgd.h"

namespace keyrow {

using Step = std::variant<AdamWStep<false>, AdamWStep<true>, SgdStep, MomentumStep, AdagradStep,
                          RowwiseAdagradStep, FtrlStep>;

template <class Formula>
concept rowwise_formula = requires { &Formula::for_row; };

}  // namespace keyrow
