// Calls on a group of tables. Each phase of a call runs once for the whole group, and a call that
// throws changes none of its tables. The tables may differ in dim, types, options and device, and
// none may come twice.
#pragma once

#include <vector>

#include "keyrow/table.h"

namespace keyrow {

// Where a feature's rows go. They may be some columns of a wider array.
struct Output {
  float* data = nullptr;
  std::size_t rows = 0;    // One for each bag, or for each key if nothing is pooled.
  std::size_t stride = 0;  // Floats from one row to the next.
};

// One batch of keys for a table.
struct Feature {
  std::span<const Key> keys;
  // As in Table::pool. Without offsets, the keys are `out.rows` bags of one length.
  std::optional<std::span<const std::int64_t>> offsets = std::nullopt;
  bool starts_only = false;
  std::optional<std::span<const float>> weights = std::nullopt;  // One a key, for sum only.
  Output out = {};
};

// What to read from one table. Its features count as one inserting call.
struct Query {
  Table* table = nullptr;
  std::span<const Feature> features;
  std::optional<Pooling> mode = std::nullopt;  // If not set, each key gets a row.
  bool insert = true;
  Probe* probe = nullptr;
  // As in LookupOptions, for the keys of all features end to end.
  std::span<const std::uint32_t> occurrences = {};
  bool counted = true;  // Whether Table::stats counts the keys, as it should not a second reading.
};

// Fills the `out` of each feature.
void forward(std::span<const Query> queries);

// The gradient of a feature's output, if that was used.
using Grads = std::optional<OutputGradient>;

// The backward pass of one query.
struct Backward {
  const Table* table = nullptr;
  const Probe* probe = nullptr;
  std::span<const Grads> grads;  // One for each feature.
  bool for_table = true;         // Whether the table's gradient is wanted.
  // If not empty, it gets the gradient of each key's weight, for all features end to end.
  std::span<float> for_weights = {};
};

// A table gets no gradient if none is wanted, or if none of its features has one.
std::vector<std::optional<Gradient>> backward(std::span<const Backward> queries);

// One table's part of a step.
struct Update {
  Table* table = nullptr;
  Optimizer optimizer;
  Gradient gradient;
  bool restart = false;  // The state and the step count first go back to zero.
  // Each of these may be null, or one number on the table's device, which the host does not wait
  // for.
  const float* lr = nullptr;         // It takes the place of the optimizer's.
  const float* found_inf = nullptr;  // Unless it is 0, the step is skipped.
};

// Sets each table's optimizer, and steps it.
void apply(std::span<const Update> updates);

}  // namespace keyrow
