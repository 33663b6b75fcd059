// Calls that write, erase or test the rows of one table.
#pragma once

#include "pipeline/store.h"

namespace keyrow::pipeline {

void contains(const Store& store, std::span<const Key> keys, std::span<bool> out);

// Writes the values, and whichever of state and usage are given. Among repeats the last wins.
// `steps` becomes the step count.
void put(Store& store, const RowsView& rows, std::optional<std::uint64_t> steps = std::nullopt);

// Each returns the number of rows erased.
std::size_t erase(Store& store, std::span<const Key> keys);
std::size_t expire(Store& store, std::uint64_t calls);

// As Table::reset_optimizer.
void reset_state(Store& store, const Optimizer& optimizer, std::uint64_t steps,
                 std::span<const Key> keys, std::span<const float> state);

// What a file holds. Arrays are in main memory.
struct Contents {
  TableOptions options;  // Of which the optimizer, init and seed may differ from the store's.
  RowsView rows;         // Without values and state, but with the clock and the step count.
  std::span<const Key> erased = {};
  std::span<const Key> erased_waiting = {};
  Source values = {};  // Each is one row a key, or null.
  Source state = {};
};

// Takes the contents over as they are, with no tick, admission or eviction. If keys are erased, no
// row may have changed since the chain's last file. An empty store gives out its slots in order.
void load(Store& store, const Contents& file);

// As load(), for a new store that is dropped if this throws. A tiered one takes a piece at a time.
void load_first(Store& store, const Contents& file);

// Sets the clock, the keys seen and the step count.
void set_status(Store& store, const Status& status);

// Makes room for so many more rows.
void reserve(Store& store, std::size_t rows);

// Evicts from a store that load() has filled past its limits.
void evict_excess(Store& store);

// After rows were written other than by a job.
void follow_default_key(Store& store);

}  // namespace keyrow::pipeline
