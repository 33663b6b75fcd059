// The host's passes over the records of a tiered table. They bypass the cache, so that a pass over
// the whole table neither needs nor disturbs it.
#pragma once

#include "pipeline/store.h"

namespace keyrow::pipeline {

// Of a table with these options, and with no record yet.
std::unique_ptr<Backing> make_backing(std::size_t dim, const TableOptions& options);

// The values and the state in an array of records, for a CPU's jobs.
Arrays arrays_in(std::byte* records, std::size_t dim, const TableOptions& options);

// As gather(), but only for the slots that have no frame. Threads may share it.
void read_records(const Store& store, std::span<const Slot> slots, std::span<const Frame> frames,
                  const Arrays& out);

// The slots have no frames. An array that is null gives zeros.
void write_records(Store& store, std::span<const Slot> slots, const Arrays& rows);

// A change of each record.
struct Rewrite {
  const TableOptions& options;  // They lay out the new records.
  bool keeps_state = true;      // If not, it starts as zeros.
  // If set, the slots that stay. They are numbered afresh, in their order.
  std::optional<std::span<const Slot>> renumbered = std::nullopt;
  // If set, it may change the records of these slots.
  std::function<void(std::span<const Slot>, const Arrays&)> edit = nullptr;
};

// Returns what is to take the place of the store's backing, so a failure changes nothing. It
// submits, and leaves the rows in the cache alone.
std::unique_ptr<Backing> rewritten(Queue& queue, const Store& store, const Rewrite& rewrite);

}  // namespace keyrow::pipeline
