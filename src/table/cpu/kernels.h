// The single-threaded kernels. kernels/ is compiled once for each instruction set.
#pragma once

#include <cstddef>
#include <cstdint>

#include "table/cpu/buckets.h"
#include "table/elements.h"
#include "table/formulas/first_value.h"
#include "table/formulas/step.h"
#include "table/operands.h"
#include "table/plan.h"

namespace keyrow::cpu {

// Distinct rows to step, and a gradient for each.
struct Batch {
  const Row* rows;
  std::size_t count;
  std::size_t known;  // So many of `rows` may be read, for fetching ahead.
  const float* grads;
  // Rows of `later_grads` that the caller will read next.
  const float* later_grads = nullptr;
  const std::uint32_t* later_rows = nullptr;
  std::size_t later_count = 0;

  [[gnu::always_inline]] const float* later_grad(std::size_t i, std::size_t dim) const {
    return i < later_count ? later_grads + (later_rows[i] * dim) : grads;
  }
};

// Each thread reads the whole batch to pick its share, so many more would gain nothing.
inline constexpr std::size_t most_shares = 16;

// One inserting call, and the share of its rows that one thread notes.
struct Use {
  std::uint64_t clock;
  std::uint64_t increment;
  const std::uint32_t* increments;  // If set, each entry has its own.
  std::uint32_t share;
  std::uint32_t shares;  // A power of two.
};

// What became of a key that one thread of several was to add.
enum class Fate : std::uint8_t { placed, repeated, left };

// Each `begin` and `end` is a range of the row list or of the segments. Reductions write segment
// `begin` to the start of `out`.
struct Kernels {
  // Returns the number of absent keys.
  std::size_t (*find)(const Buckets&, const std::int64_t* keys, std::size_t count, Row* rows);
  // Adds the keys whose rows are absent_row, and gives them the rows of `vacant` in turn. Returns
  // the number of distinct ones, which it lists in `new_keys`.
  std::size_t (*insert)(const Buckets&, const std::int64_t* keys, std::size_t count,
                        const Row* vacant, Row* rows, std::int64_t* new_keys);
  // Adds those of the absent `keys` whose home is one of the buckets from `begin` to `end`, key i
  // with rows[i]. One that would pass `end` is left. It writes only the fates other than `placed`.
  void (*insert_within)(const Buckets&, std::size_t begin, std::size_t end,
                        const std::int64_t* keys, std::size_t count, const Row* rows, Fate* fates);
  // For these two the keys must be distinct and present.
  void (*renumber)(const Buckets&, const std::int64_t* keys, std::size_t count, const Row* rows);
  void (*erase)(const Buckets&, const std::int64_t* keys, std::size_t count);
  void (*use)(const Use&, const Row* rows, std::size_t count, RowInfo* infos);

  // to[to_rows[i]] = from[from_rows[i]], rounded to nearest. A null list stands for 0, 1, 2 and so
  // on.
  void (*copy)(const Plan&, Source from, const Row* from_rows, Target to, const Row* to_rows,
               std::size_t count);
  // The first values of these keys, one row after the other.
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

  void (*update)(const Plan&, const Step&, const Trained&, const Batch&);
};

// Those of instruction_set().
const Kernels& kernels();

}  // namespace keyrow::cpu
