// Turns the gradients of outputs into those of tables, and sums them by slot.
#pragma once

#include "pipeline/read.h"
#include "pipeline/store.h"

namespace keyrow {

// One backward pass's share of a table's gradient. Gradients share parts, so a shared one is never
// changed.
struct Gradient::Part {
  Terms terms;
  Source values;
  std::size_t rows = 0;    // Of the values, at most.
  bool coalesced = false;  // The slots are distinct and belong to keys, and each has a row.
  std::optional<Group> group = std::nullopt;  // The terms by slot, if they have been sorted.
  std::uint64_t epoch = 0;                    // The map's, when the slots were found.
  std::uint64_t capture = 0;                  // These two are as in its record.
  const std::uint32_t* refusal = nullptr;
  std::uint64_t cached_at = 0;                        // As in Demand.
  std::array<std::shared_ptr<Arena>, 3> memory = {};  // The record's, its own, and a copy's.

  // For Optimize and Reduce.
  [[nodiscard]] Segments segments() const;
};

namespace pipeline {

using Part = Gradient::Part;

// A part to work on.
struct Summand {
  Part* part;
  std::size_t dim;
  std::size_t end;  // Of the slots.
  bool sums = false;
  const std::uint32_t* winners = nullptr;  // Of a max, by row of the values.
};

// Groups each part that needs it. Those marked `sums` are then coalesced. Results go to `memory`,
// or if that is null to the queue's.
void sum_by_slot(Queue& queue, const std::shared_ptr<Arena>& memory,
                 std::span<const Summand> parts);

struct Differential {
  const Probe::Record* record;
  const Backward* query;
  Source rows;      // What the record's slots point into.
  std::size_t end;  // Of those slots.
  Part* part;       // If set, it gets the table's gradient.
  bool coalesces = false;
  Store* tiered = nullptr;  // If set, its rows are fetched in place of `rows`.
};

// The queries have passed check_backward. No result refers to the callers' arrays.
void backward(Queue& queue, std::span<const Differential> tables);

// Throws unless a record or part with this number was made where the queue's work goes.
void check_capture(const Queue& queue, std::uint64_t capture);

// The parts of one table's gradient.
struct Accumulated {
  const Store* store;
  std::span<const std::shared_ptr<Part>> parts;
  Part* joined;
};

// Gives each table one part with the terms of all in order, less those of slots since freed. It
// lasts as long as the queue and the parts.
void join(Queue& queue, std::span<const Accumulated> tables);

}  // namespace pipeline
}  // namespace keyrow
