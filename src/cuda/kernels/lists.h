// Kernels that list some of a batch's items in order. One kernel marks them, one sum runs over the
// marks of all jobs, and another kernel writes each marked item to its place.
#pragma once

#include "cuda/kernels/launch.h"

namespace keyrow::cuda {

// A job's stretch of the marks: one for each item that it may have, and one more.
struct Marks {
  std::uint32_t* at;

  // After the sum.
  [[nodiscard]] constexpr std::uint32_t before(std::size_t i) const { return at[i] - at[0]; }
  [[nodiscard]] constexpr bool has(std::size_t i) const { return at[i + 1] != at[i]; }
};

template <class Job>
struct Marking {
  Job job;
  Marks marks;
};

template <class Job>
struct Listing : Marking<Job> {};

// Each key claims a cell of a scratch table, and the lowest position wins it.
struct Claim : Deduplicate {
  std::uint32_t* cells;  // Zeros, and then a position plus one.
  unsigned bits;
  std::uint64_t salt;
};

// The terms of all jobs are sorted at once. Each job's slots count from its own base, so its terms
// stay in its own stretch of the arrays.
struct Sort : Group {
  std::uint32_t base;
  Driver::Pairs unsorted;  // A slot, and the term's position.
  Driver::Pairs sorted;
};

}  // namespace keyrow::cuda
