// Kernels that find, add and remove keys.
#pragma once

#include "table/cuda/kernels/views.h"

namespace keyrow::cuda {

struct Find {
  RosterView roster;
  const Key* keys;
  std::size_t count;
  Row* rows;
};

struct Contains {
  RosterView roster;
  const Key* keys;
  std::size_t count;
  bool* out;
};

// An insert is Claim, MarkFirsts, a sum over `ranks`, Commit and CountArrivals. New keys get their
// rows in order of appearance, whichever thread wins a race.
struct Inserting {
  RosterView roster;
  const Key* keys;
  std::size_t count;
  const bool* wanted;  // If set, the other keys and their `rows` are left alone.
  Row* rows;
  std::size_t* places;    // The slot that each key claimed.
  std::uint32_t* firsts;  // The position at which that key first appears.
  std::uint32_t* ranks;   // The new keys before each position, and at the end all.
  Row* added;
};
struct Claim : Inserting {};
struct MarkFirsts : Inserting {};
struct Commit : Inserting {};
struct CountArrivals : Inserting {};

// The rows are distinct and live.
struct Removing {
  RosterView roster;
  const Row* rows;
  Count count;
  std::uint64_t epoch;
};
struct Release : Removing {};
struct CountRemovals : Removing {};

// Into empty slots.
struct Reindex {
  RosterView roster;
};

}  // namespace keyrow::cuda
