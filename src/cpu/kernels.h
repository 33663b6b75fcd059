// The single-threaded kernels. kernels/ is compiled once for each instruction set.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cpu/buckets.h"
#include "pipeline/jobs.h"
#include "pipeline/plan.h"

namespace keyrow::cpu {

// Distinct slots to step, and a gradient for each.
struct StepBlock {
  const Slot* slots;
  std::size_t count;
  std::size_t known;  // So many of `slots` may be read, for fetching ahead.
  const float* grads;
  // Rows of `later_grads` that the caller will read next.
  Source later_grads = {};
  const std::uint32_t* later_rows = nullptr;
  std::size_t later_count = 0;

  [[gnu::always_inline]] const float* later_grad(std::size_t i) const {
    if (i >= later_count) return grads;
    return static_cast<const float*>(later_grads.data) + (later_rows[i] * later_grads.stride);
  }
};

// Each `begin` and `end` is a range of the job's items.
struct Kernels {
  // Returns the number of absent keys.
  std::size_t (*find)(const Buckets&, const Key* keys, std::size_t count, Slot* slots);
  // As the jobs of these names.
  void (*insert)(const Buckets&, const Key* keys, std::size_t count, const Slot* slots);
  void (*erase)(const Buckets&, const Key* keys, std::size_t count);

  void (*copy)(const Plan&, const Copy&, std::size_t begin, std::size_t end);
  // The first values of these keys, one row after the other.
  void (*fill)(const Plan&, const Draw&, std::uint64_t seed, const std::int64_t* keys,
               std::size_t count, float* out);

  // These two write segment `begin` to the start of the job's output.
  void (*sum)(const Plan&, const Reduce&, std::size_t begin, std::size_t end);
  void (*max)(const Plan&, const Reduce&, std::size_t begin, std::size_t end);
  void (*dot)(const Plan&, const Dot&, std::size_t begin, std::size_t end);

  void (*update)(const Plan&, const Step&, const Trained&, const StepBlock&);
};

// Those of instruction_set().
const Kernels& kernels();

}  // namespace keyrow::cpu
