// The last step of resolving, for tiered tables: it turns slots into frames, and brings the rows
// that the cache lacks into it. No result shows any of this, so it comes before a call's first
// change, where it may still fail.
#pragma once

#include "pipeline/store.h"

namespace keyrow::pipeline {

// The rows that one call needs of one tiered table.
struct Demand {
  Store* store;
  const Slot* slots;
  Count count;
  std::uint32_t flags = 0;      // Those of Residence that the rows get.
  bool counted = false;         // In the tallies.
  Count new_keys = {};          // Among those whose slot is absent_slot. Each needs an empty frame.
  std::uint64_t cached_at = 0;  // A tick of the cache at which it had all these rows.

  // fetch() fills in the rest.
  Frame* frames = nullptr;  // Of each slot. With new keys, they take a later locate().
  Count missing = {};
  Trade trade = {};

  [[nodiscard]] Locate locate() const { return {count, store->cache->view(), slots, frames}; }
};

// Frames stay good until the table's next fetch. It may submit, and move the store's arrays.
void fetch(Queue& queue, std::span<Demand> demands);

// Starts to fetch the rows of these keys.
void prefetch(Queue& queue, Store& store, std::span<const Key> keys);

// Writes all changed rows back, and gives up all frames.
void drain(Queue& queue, Store& store);

}  // namespace keyrow::pipeline
