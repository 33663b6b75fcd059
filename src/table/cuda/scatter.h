// Writes callers' rows into a table's arrays.
#pragma once

#include "table/cuda/kernels/usage.h"
#include "table/cuda/lanes.h"
#include "table/cuda/store.h"

namespace keyrow::cuda {

// Among duplicates the last wins, and rows that belong to no key are skipped.
class Scatter {
 public:
  // Takes all the memory for `count` keys, which may be new to the roster.
  Scatter(Call& call, const Roster& roster, std::size_t count, const BasicUsage<View>& usage = {})
      : rows(call.take<Row>(count)),
        grouping_(call, count, std::min(roster.bounds().end + count, max_table_rows + first_row)),
        usage_(usage_at(usage, [&](auto array) { return call.input(array); })) {}

  // After `rows` are filled in.
  void aim(Call& call) {
    grouping_.sort(call, rows.data());
    lasts_ = grouping_.last_positions(call);
  }

  // Nothing if `from` is null.
  void write(Call& call, Source from, const RowArray& to) const {
    if (from.data == nullptr) return;
    copy_rows(call, {from, lasts_, to.target(), grouping_.rows.data(), grouping_.count(), to.width},
              to.width);
  }

  // Also marks the rows changed.
  void describe(Call& call, const Roster& roster) const {
    call.launch(rows.size,
                Describe{roster.infos(), grouping_.rows.data(), lasts_, grouping_.count(), usage_});
  }

  Array<Row> rows;

 private:
  Grouping grouping_;
  GivenUsage usage_;
  const std::uint32_t* lasts_ = nullptr;
};

}  // namespace keyrow::cuda
