// The forward pass of a group of tables: the phases, in their order.
#pragma once

#include "pipeline/read.h"
#include "pipeline/store.h"

namespace keyrow::pipeline {

struct Forward {
  Store* store;
  const Query* query;
  bool inserts;
  Probe::Record* record;  // As in Lookup.
};

// A feature whose output is null gets its slots, and no rows.
void forward(Queue& queue, std::span<const Forward> tables);

}  // namespace keyrow::pipeline
