// The single-threaded kernels. kernels/ is compiled once for each instruction set.
#pragma once

#include <cstddef>
#include <cstdint>

#include "table/cpu/buckets.h"
#include "table/formulas/first_value.h"
#include "table/formulas/step.h"
#include "table/plan.h"
#include "table/row.h"

namespace keyrow::cpu {

// Segment s is the entries starts[s] up to starts[s + 1], and entry i is the row source[rows[i]].
// Bags have this form, and so do the gradients of duplicate keys.
struct Segments {
  const float* source;
  const std::uint32_t* rows;
  std::size_t entries;
  const std::uint32_t* starts;
  const float* weights = nullptr;
  // If set, entry i counts only the elements at which winners[rows[i]] equals names[i].
  const std::uint32_t* winners = nullptr;
  const std::uint32_t* names = nullptr;
};

// Each `begin` and `end` is a range of the row list or of the segments. Reductions write segment
// `begin` to the start of `out`.
struct Kernels {
  // Returns the number of absent keys.
  std::size_t (*find)(const Buckets&, const std::int64_t* keys, std::size_t count, Row* rows);
  // Adds the keys whose rows are absent_row, as rows from `next` on. Returns the first row that is
  // still free.
  std::size_t (*insert)(const Buckets&, const std::int64_t* keys, std::size_t count,
                        std::size_t next, Row* rows, std::int64_t* new_keys);

  // to[to_rows[i]] = from[from_rows[i]]. A null to_rows stands for 0, 1, 2 and so on.
  void (*copy)(const Plan&, const float* from, const Row* from_rows, float* to, const Row* to_rows,
               std::size_t count);
  void (*fill)(const Plan&, const Draw&, std::uint64_t seed, const std::int64_t* keys,
               std::size_t count, float* out);

  void (*sum)(const Plan&, const Segments&, std::size_t begin, std::size_t end, bool mean,
              float* out);
  // If `winners` is set, it gets the entry behind each element of `out`.
  void (*max)(const Plan&, const Segments&, std::size_t begin, std::size_t end, float* out,
              std::uint32_t* winners);
  // out[i] is the dot product of entry i with its segment's row of `grads`.
  void (*dot)(const Plan&, const Segments&, std::size_t begin, std::size_t end, const float* grads,
              float* out);

  // Steps `count` rows. It may prefetch by the first `known` row numbers.
  void (*update)(const Plan&, const Step&, const Row* rows, std::size_t count, std::size_t known,
                 const float* grads, float* values, float* state);
};

// Those of instruction_set().
const Kernels& kernels();

}  // namespace keyrow::cpu
