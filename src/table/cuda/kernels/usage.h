// Kernels that read and write what is known of each row.
#pragma once

#include "table/cuda/kernels/views.h"

namespace keyrow::cuda {

// Notes a use of each row at `clock`, and adds `increment` or its own to its counter.
struct Use {
  RowInfo* infos;
  const Row* rows;
  std::size_t count;
  std::uint64_t clock;
  std::uint32_t increment;
  const std::uint32_t* increments;
};

struct MarkAbsent {
  const Row* rows;
  std::size_t count;
  bool* out;
};

struct MarkAdmitted {
  const RowInfo* waiting;
  const Row* seats;
  std::size_t count;
  std::uint64_t admit_after;
  bool* out;
};

// New rows take over the counters of their keys' seats, and list those.
struct Adopt {
  RowInfo* infos;
  const Row* added;
  Count count;
  std::uint64_t clock;
  RosterView waiting;
  Row* seats;
};

// Distinct rows, each by the entry of the usage at its position.
struct Describe {
  RowInfo* infos;
  const Row* rows;
  const std::uint32_t* positions;
  Count count;
  GivenUsage usage;
};

struct Mark {
  enum What : std::uint8_t { saved, changed, exported } what;
  RowInfo* infos;
  const Row* rows;  // If null, the first `count`.
  Count count;
};

// rows[i] is the row that `old` has for the key of row i.
struct FindAgain {
  const RowInfo* infos;
  std::size_t count;
  RosterView old;
  Row* rows;
};

struct AnyFreed {
  const RowInfo* infos;
  const Row* rows;
  std::size_t count;
  std::uint64_t since;
  std::uint32_t* found;
};

}  // namespace keyrow::cuda
