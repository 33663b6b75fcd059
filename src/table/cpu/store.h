// A table's contents in main memory: the index, the rows and the optimizer's state.
#pragma once

#include "keyrow/table.h"
#include "table/cpu/index.h"
#include "table/cpu/row_array.h"
#include "table/formulas/first_value.h"
#include "table/formulas/step.h"
#include "table/terms.h"

namespace keyrow::cpu {

// State lies apart from the values, so lookups never load it and inserts never touch it. The caller
// locks and checks arguments. A call that throws changes nothing.
class Store {
 public:
  struct Settings {
    std::size_t dim;
    std::size_t slots;
    Draw draw;
    std::uint64_t seed;
    std::size_t capacity;
  };

  explicit Store(const Settings& settings);

  [[nodiscard]] std::size_t size() const { return index_.size(); }
  [[nodiscard]] std::size_t slots() const { return settings_.slots; }
  [[nodiscard]] std::size_t nbytes() const;
  [[nodiscard]] const float* values() const { return values_.row(0); }

  [[nodiscard]] Buffer<Row> find(std::span<const Key> keys) const;
  Buffer<Row> find_or_insert(std::span<const Key> keys) { return admit(keys, true); }

  void assign(std::span<const Key> keys, const float* values);
  void update(const Terms& terms, const Step& step);

  void reset_state(std::size_t slots, std::span<const Key> keys, const float* state);
  void replace(std::span<const Key> keys, const float* values, std::uint64_t seed, bool keep_state);
  [[nodiscard]] Rows export_rows(const ExportOptions& options) const;

 private:
  Buffer<Row> admit(std::span<const Key> keys, bool initialize);
  void write(std::span<const Key> keys, const float* from, const RowArray& to, bool initialize);

  Settings settings_;
  Index index_;
  RowArray values_;
  RowArray state_;
};

}  // namespace keyrow::cpu
