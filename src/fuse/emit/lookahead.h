// Finds the rows that a nest will read some turns from now.
#pragma once

#include "fuse/plan.h"

namespace keyrow::fuse {

struct Lookahead {
  Expr load;   // The same load, later. Its indices are not checked, so it may only be prefetched.
  Expr worth;  // True if the array is too large to stay in the cache.
};

// One for each indexed row that the nest touches, unless an earlier nest of the stage does too.
std::vector<Lookahead> look_ahead(Plan& plan, const Stage& stage, const Nest& nest);

}  // namespace keyrow::fuse
