// One optimizer step on a group of tables.
#pragma once

#include "pipeline/backward.h"
#include "pipeline/store.h"

namespace keyrow::pipeline {

// It must last until the queue is submitted.
struct Stepping {
  Store* store;
  Optimizer optimizer;
  bool restarts;  // The state is first replaced by zeros, laid out for this optimizer.
  bool in_chain;  // The table has a checkpoint that a delta may follow.
  std::span<const std::shared_ptr<Part>> parts = {};
  // In place of parts, a row of gradients for each key.
  std::span<const Key> keys = {};
  std::span<const float> grads = {};
  // As in Update.
  const float* lr = nullptr;
  const float* found_inf = nullptr;

  StepValues* values = nullptr;
  Part joined = {};
  FreshState fresh_state = {};
  const Frame* frames = nullptr;  // Of its rows, if the table has tiers.
};

void update(Queue& queue, std::span<Stepping> tables);

}  // namespace keyrow::pipeline
