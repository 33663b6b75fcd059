// A table's contents in main memory: its keys, their rows and the optimizer's state.
#pragma once

#include "keyrow/table.h"
#include "table/cpu/roster.h"
#include "table/cpu/row_array.h"
#include "table/formulas/first_value.h"
#include "table/terms.h"

namespace keyrow::cpu {

// State lies apart from the values, so lookups never load it. The caller locks and checks
// arguments. A call that throws changes nothing.
class Store {
 public:
  Store(std::size_t dim, const TableOptions& options);

  [[nodiscard]] std::size_t dim() const { return values_.width(); }
  [[nodiscard]] const TableOptions& options() const { return options_; }
  [[nodiscard]] std::size_t nbytes() const;
  [[nodiscard]] const Roster& roster() const { return roster_; }
  [[nodiscard]] const Roster& waiting() const { return waiting_; }
  [[nodiscard]] const RowArray& values() const { return values_; }
  [[nodiscard]] const RowArray& state() const { return state_; }
  [[nodiscard]] std::uint64_t clock() const { return clock_; }
  // Changes when a row that keeps its key gets other values.
  [[nodiscard]] std::uint64_t version() const { return version_; }

  // store.cpp

  std::size_t erase(std::span<const Key> keys);
  std::size_t expire(std::uint64_t calls);
  // Step t, from 1. With `mark`, the rows are marked changed.
  void update(const Terms& terms, const Optimizer& optimizer, std::uint64_t t, bool mark);
  // The new optimizer must keep the same state.
  void set_optimizer(const Optimizer& optimizer) noexcept { options_.optimizer = optimizer; }
  void mark_saved() noexcept;

  // inserting.cpp

  Buffer<Row> find_or_insert(std::span<const Key> keys, Occurrences occurrences);
  // Writes the values, and whichever of state and usage are given.
  void put(const RowsView& rows);
  void reset_state(const Optimizer& optimizer, std::span<const Key> keys,
                   std::span<const float> state);

  // transfer.cpp

  [[nodiscard]] Rows export_rows(std::span<const Row> rows, const ExportOptions& options) const;
  void replace(const RowsView& rows, std::uint64_t seed);

  // What a file holds beside values and state.
  struct Overlay {
    TableOptions options;  // Of which the optimizer and the seed may differ from the store's.
    RowsView rows;
    std::span<const Key> erased;
    std::span<const Key> erased_waiting;
  };
  // Takes all that over as it is, with no tick, admission or eviction. Then calls write(rows) to
  // fill in the values and state of those rows. If that throws, the store is fit only to be
  // dropped.
  void overlay(const Overlay& file, const std::function<void(std::span<const Row>)>& write);

 private:
  class Insertion;

  Buffer<Row> admit(std::span<const Key> keys, Occurrences occurrences, Buffer<Row> rows,
                    std::size_t absent);
  std::size_t remove(std::span<const Row> rows, std::span<const Row> seats);
  [[nodiscard]] RowArray state_for(const TableOptions& options) const;
  void fill_absent_row() noexcept;
  void follow_default_key() noexcept;

  TableOptions options_;
  Draw draw_;
  Roster roster_;
  Roster waiting_;  // Its rows, the seats, hold nothing but a counter.
  RowArray values_;
  RowArray state_;
  bool state_is_zero_ = true;  // Spares a table that is never trained from touching that memory.
  Row default_row_ = absent_row;
  std::uint64_t clock_ = 0;
  std::uint64_t version_ = 0;
};

}  // namespace keyrow::cpu
