// Writes callers' rows into a table's arrays.
#pragma once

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

}  // namespace keyrow::cpu
