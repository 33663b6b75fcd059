// Takes in a query's arrays, and once its keys have slots, gathers or pools their rows.
#pragma once

#include "pipeline/queue.h"

namespace keyrow {

// What a forward pass leaves for the backward pass. Arrays have all features end to end.
struct Probe::Record {
  struct Bags {
    std::size_t first_key;
    std::size_t keys;
    std::size_t first_row;
    std::size_t rows;
    std::uint32_t* starts = nullptr;  // From this feature's first key.
  };

  std::size_t dim = 0;
  std::vector<Bags> features;
  std::size_t keys = 0;
  std::size_t rows = 0;
  std::optional<Pooling> mode;  // Not set if each key has a row, as in bags of one.
  bool weighted = false;

  Slot* slots = nullptr;
  std::uint32_t* sources = nullptr;  // The row that each key went into.
  float* weights = nullptr;
  std::uint32_t* lengths = nullptr;  // Of each bag, for a mean.
  std::uint32_t* winners = nullptr;  // For max: the key behind each element of the output.
  std::uint32_t* refusal = nullptr;  // If set and not 0, the device refused the pass.
  std::shared_ptr<Arena> memory;
  const Frame* frames = nullptr;  // Of the slots, if the table has tiers. They end with the queue.

  std::uint64_t numbering = 0;  // Which table's slots it has.
  std::uint64_t epoch = 0;      // Which keys those slots belonged to.
  std::uint64_t capture = 0;    // Of the queue that made it.
  std::uint64_t version = 0;    // Which values their rows held.
  std::uint64_t cached_at = 0;  // As in Demand.

  // Each key's place in the store's arrays, during the forward pass.
  [[nodiscard]] const std::uint32_t* places() const { return frames != nullptr ? frames : slots; }
};

namespace pipeline {

// One query on its way through a forward pass.
struct Lookup {
  const Query* query;
  bool padded;
  Probe::Record* record;  // With its dim set, and its memory if it is to outlast the queue.

  const Key* keys = nullptr;
  Target* outputs = nullptr;  // Of each feature.
  Source rows = {};           // What the places point into. If null, nothing is read.
};

// The queries have passed check_query. Offsets on the device take one of `checks`.
void take_in(Queue& queue, std::span<Lookup> lookups, Checks& checks);

// It belongs to the queue that reads.
void place_outputs(Queue& queue, std::span<Lookup> lookups);

void read(Queue& queue, std::span<const Lookup> lookups);

}  // namespace pipeline
}  // namespace keyrow
