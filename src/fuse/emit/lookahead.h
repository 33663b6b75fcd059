// Finds the rows that a nest will read some turns from now.
#pragma once

#include "fuse/plan.h"

namespace keyrow::fuse {

struct Lookahead {
  Expr load;   // The same load, later. Its indices are not checked, so it may only be prefetched.
  Expr worth;  // True if the array is too large to stay in the cache.
};

// The rows that the earlier nests of a stage touch, by their buffer and their check.
using Fetched = std::set<std::pair<std::int64_t, std::int64_t>>;

// One for each other indexed row that the nest touches, `width` elements at a time. It adds those
// to `fetched`.
std::vector<Lookahead> look_ahead(Plan& plan, const Stage& stage, const Nest& nest, Dim width,
                                  Fetched& fetched);

}  // namespace keyrow::fuse
