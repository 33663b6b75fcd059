// Kernels that write whole rows: copies and first values.
#pragma once

#include "table/cuda/kernels/views.h"
#include "table/elements.h"
#include "table/plan.h"

namespace keyrow::cuda {

// to[to_rows[i]] = from[from_rows[i]], rounded to nearest. A null list stands for 0, 1, 2 and so
// on.
struct Copying {
  Source from;
  const Row* from_rows = nullptr;
  Target to;
  const Row* to_rows = nullptr;
  Count count;
  std::size_t stride = 0;                  // Of `from`, in elements.
  const std::uint32_t* lengths = nullptr;  // If set, a row is scaled as its bag's mean is.
};

template <int W>
struct Copy : Copying {
  LanePlan plan;
};

// Gives new rows a state of zeros, and their first values unless `values` is null.
template <class Formula>
struct Fill {
  Formula draw;
  std::uint64_t seed;
  const RowInfo* infos;
  const Row* rows;
  Count count;
  LanePlan plan;
  Target values;
  Target state;
  unsigned state_width;
};

// Makes absent_row a copy of the default key's row, so readers need not look that key up. When the
// key comes or goes, absent_row counts as freed.
struct FollowDefault {
  RosterView roster;
  bool keyed;
  Key key;
  float value;
  Target values;
  unsigned dim;
  std::uint64_t epoch;
};

}  // namespace keyrow::cuda
