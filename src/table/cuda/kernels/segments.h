// Kernels that cut a batch into segments: the duplicates of each row, or bags.
#pragma once

#include "table/cuda/kernels/views.h"

namespace keyrow::cuda {

// The last of `count` segments that starts at or before `entry`, or the first if none does.
constexpr std::size_t segment_of(std::size_t entry, const std::uint32_t* starts,
                                 std::size_t count) {
  std::size_t low = 0;
  while (count > 1) {
    const std::size_t half = count / 2;
    if (starts[low + half] <= entry) low += half;
    count -= half;
  }
  return low;
}

struct Number {
  std::uint32_t* out;
  std::size_t count;
};

// After a sort by row come MarkHeads, a sum over `ranks`, and ListGroups. Rows that belong to no
// key are in no group.
struct Sorted {
  const Row* sorted;
  std::size_t count;
  std::uint32_t* ranks;  // The groups before each entry, and at the end all.
  Row* rows;             // Of each group, and then absent_row.
  std::uint32_t* starts;
};
struct MarkHeads : Sorted {};
struct ListGroups : Sorted {};

// to[i] = from[order[i]], for any type of four bytes.
struct Arrange {
  const std::uint32_t* from;
  const std::uint32_t* order;
  std::size_t count;
  std::uint32_t* to;
};

// The position of each group's last entry.
struct ListLasts {
  const std::uint32_t* order;
  const std::uint32_t* starts;
  Count count;
  std::uint32_t* out;
};

// Copies offsets, and sets `bad` if checked_offsets would refuse them.
struct TakeOffsets {
  const std::int64_t* offsets;
  std::size_t bags;
  bool starts_only;
  std::size_t keys;
  std::uint32_t* starts;
  std::uint32_t* bad;
};

// The keys that each bag's mean counts.
struct MeasureBags {
  const std::uint32_t* starts;
  std::size_t bags;
  const Row* rows;  // If set, padding is left out.
  std::uint32_t* lengths;
};

// A copy with zeros for padding, whose row of zeros would not cancel a weight that is not finite.
struct KeepWeights {
  const float* weights;
  const Row* rows;
  std::size_t count;
  float* out;
};

// The bag of each key.
struct NameBags {
  const std::uint32_t* starts;
  std::size_t bags;
  std::size_t count;
  std::uint32_t* out;
};

// Term i adds weights[i] * values[sources[i]] to rows[i]. A null array stands for ones, or for i.
struct TermArrays {
  Row* rows;
  std::uint32_t* sources;
  float* weights;
};

// Copies terms, less those of rows freed since `epoch`.
struct AppendTerms {
  TermArrays from;
  std::size_t count;
  const RowInfo* infos;
  std::uint64_t epoch;
  std::uint32_t first_source;
  TermArrays to;
};

}  // namespace keyrow::cuda
