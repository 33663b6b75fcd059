// Writes callers' rows into a table's arrays.
#pragma once

#include "keyrow/optimizer.h"
#include "table/cpu/grouping.h"
#include "table/cpu/row_array.h"

namespace keyrow::cpu {

// Among duplicates the last wins, and rows that belong to no key are skipped.
class Scatter {
 public:
  // Takes all the memory for a batch of this size.
  Scatter(std::size_t size, std::size_t dim) : grouping_(size, dim, false) {}

  void aim(std::span<const Row> rows) noexcept { grouping_.deal({.rows = rows}); }
  void write(Source from, const RowArray& to) noexcept;

 private:
  Grouping grouping_;
};

// Callers' optimizer state in the form that `array` stores: 16 bits hold a squared slot's root.
class StoredState {
 public:
  StoredState(std::span<const float> state, const StateLayout& layout, const RowArray& array);

  [[nodiscard]] Source source() const { return {roots_.empty() ? given_ : roots_.data()}; }

 private:
  const float* given_;
  Buffer<float> roots_;
};

// The reverse, in place.
void from_stored(std::span<float> state, const StateLayout& layout, const RowArray& array);

}  // namespace keyrow::cpu
