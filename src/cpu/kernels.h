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
  const float* const* grads;
  // Rows of `later_grads` that the caller will read next.
  Source later_grads = {};
  const std::uint32_t* later_rows = nullptr;
  std::size_t later_count = 0;

  [[gnu::always_inline]] const float* later_grad(std::size_t i) const {
    if (i >= later_count) return grads[i];
    return static_cast<const float*>(later_grads.data) + (later_rows[i] * later_grads.stride);
  }
};

// A key, with its slot or its position.
struct [[gnu::packed]] KeyItem {
  Key key;
  std::uint32_t number;
};

// An item to sort by its number.
struct alignas(8) Tagged {
  std::uint32_t tag;
  std::uint32_t number;
};

// The distinct numbers in order, where each one's tags start, and the tags in their old order.
struct Sorted {
  std::uint32_t* numbers;
  std::uint32_t* starts;
  std::uint32_t* tags;
};

struct RankWord {
  std::uint64_t bits;
  std::uint32_t before;  // The bits set in earlier words.
};

// Each `begin` and `end` is a range of the job's items.
struct Kernels {
  // Each returns the number of absent keys.
  std::size_t (*find)(const Buckets&, const Key* keys, std::size_t count, Slot* slots);
  std::size_t (*find_published)(const PublishedIndex&, const Key* keys, std::size_t count,
                                Slot* slots);
  // As the jobs of these names.
  void (*insert)(const Buckets&, const KeyItem* items, std::size_t count);
  void (*erase)(const Buckets&, const KeyItem* items, std::size_t count);

  // Returns the count of distinct numbers, each of which has a bit in the words. It spoils `items`.
  std::size_t (*sort_dense)(Tagged* items, std::size_t count, RankWord* bitmap, std::size_t words,
                            const Sorted&);

  // It fetches ahead as far as the job's count.
  void (*copy)(const Plan&, const Copy&, std::size_t begin, std::size_t end);
  // A Copy from float32 to a quantised type, with no lists of rows.
  void (*encode)(const Copy&, std::size_t begin, std::size_t end);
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
