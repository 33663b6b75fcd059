// Turns keys into slots, and so holds the first half of a row's life: find, deduplicate, admit,
// insert and use. evict.h has the second half.
#pragma once

#include "pipeline/fetch.h"

namespace keyrow::pipeline {

// What a call does with its keys.
enum class Access : std::uint8_t {
  read,     // Nothing changes.
  look_up,  // Each occurrence is counted, and a new key gets first values once it is admitted.
  prepare,  // A new key gets first values at once.
  write,    // The caller gives new keys their values.
  load,     // So does this, with no tick of the clock, no use and no eviction.
};

// The keys of one table in one call.
struct Batch {
  // Keys that are to get slots in one map.
  struct NewKeys {
    Count count;
    Key* keys = nullptr;
    std::uint32_t* picks = nullptr;  // If set, which of the misses they are.
    Slot* slots = nullptr;
    const std::uint32_t* rows = nullptr;  // Their places in the store's arrays.
    std::size_t most_victims = 0;
  };

  Store* store;
  SlotMap* map;  // One of the store's.
  Access access;
  const Key* keys;
  std::size_t size;
  Slot* slots;
  const std::uint32_t* occurrences = nullptr;
  std::size_t leaving = 0;  // Keys that the caller will remove.
  bool counted = false;     // In the tallies, as lookups.
  float* out = nullptr;     // If set, and all keys are new, it gets their first values.

  // The phases fill in the rest.
  std::size_t most_absent = 0;
  Deduplicate misses = {};
  NewKeys new_keys = {};
  NewKeys waiting = {};
  bool meets_waiting = false;
  const std::uint32_t* distinct = nullptr;  // If set, the device is to check it against max_rows.
  const std::uint32_t* refusal = nullptr;   // Of the call, if the device may refuse that.
  std::uint32_t* kept_refusal = nullptr;
  Demand* demand = nullptr;  // Set if its rows were fetched.

  [[nodiscard]] bool ticks() const { return access != Access::read && access != Access::load; }
  // Whether the host knows that each key is another new one, and gets a row.
  [[nodiscard]] bool all_new() const {
    return new_keys.count.is_known() && new_keys.count.most == size;
  }
};

// A job with room for its results. The caller adds `times`, or `present_too`.
Deduplicate deduplication(Queue& queue, const Key* keys, std::size_t count, const Slot* slots,
                          std::size_t most_taken);

// Finds the keys, confirms the checks, and makes room for the new keys. Nothing changes yet.
// `checks` needs room for one a batch.
void probe(Queue& queue, std::span<Batch> batches, Checks& checks);

// Brings the rows of tiered tables into their caches, and empties frames for their new keys.
// `flags` is as in Demand.
void fetch(Queue& queue, std::span<Batch> batches, std::uint32_t flags);

// Admits and inserts the new keys, and notes the use of all. Then each key has its slot.
void insert(Queue& queue, std::span<Batch> batches);

// Evicts down to the limits, which spares these keys, and ticks the clocks.
void close(Queue& queue, std::span<const Batch> batches);

}  // namespace keyrow::pipeline
