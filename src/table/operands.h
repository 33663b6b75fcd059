// What the kernels of each device take.
#pragma once

#include "table/elements.h"
#include "table/row.h"

namespace keyrow {

// A long segment is summed in runs of this length, and then the runs in order. That keeps rounding
// errors small for a hot key, and lets a GPU sum its runs side by side.
inline constexpr std::uint32_t run_length = 256;

// Segment s is the entries starts[s] up to starts[s + 1], and entry i is the row source[rows[i]].
// Bags have this form, and so do the gradients of duplicate keys.
struct Segments {
  Source source;
  const std::uint32_t* rows;
  std::size_t entries;
  const std::uint32_t* starts;
  const float* weights = nullptr;
  // If set, entry i counts only the elements at which winners[rows[i]] equals names[i].
  const std::uint32_t* winners = nullptr;
  const std::uint32_t* names = nullptr;
};

// The arrays that a step changes.
struct Trained {
  Target values;
  Target state;
  RowInfo* infos;
  bool mark;           // Whether to set RowInfo::changed.
  bool stochastic;     // How 16-bit values are rounded.
  std::uint64_t seed;  // Of this step's rounding.
};

}  // namespace keyrow
