// Calls on many tables at once. Small batches go to the threads a table at a time.
//
// Arguments are checked before any table changes. If memory runs out, a batch has more keys than
// a table's max_rows, or offsets on a GPU are bad, other tables may have done their part. No table
// may come twice in a call.
#pragma once

#include <vector>

#include "keyrow/table.h"

namespace keyrow {

// A pool, or with no offsets a lookup.
struct Query {
  Table* table;
  std::span<const Key> keys;
  std::optional<std::span<const std::int64_t>> offsets;
  std::span<float> out;
  PoolOptions options;
};

// The gradient of a query's output, if that was used.
using Grads = std::optional<OutputGradient>;

struct Update {
  Table* table;
  Optimizer optimizer;
  Gradient gradient;
};

void run(std::span<const Query> queries);

// Takes each table and probe from the queries that ran.
std::vector<std::optional<Gradient>> backward(std::span<const Query> queries,
                                              std::span<const Grads> grads);

// Sets each table's optimizer, and steps it.
void apply(std::span<const Update> updates);

}  // namespace keyrow
