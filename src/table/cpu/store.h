// A table's contents in main memory: its keys, their rows and the optimizer's state.
#pragma once

#include "table/cpu/roster.h"
#include "table/cpu/row_array.h"
#include "table/cpu/terms.h"
#include "table/store.h"

namespace keyrow::cpu {

class Reading;

// State lies apart from the values, so lookups never load it.
class Store final : public keyrow::Store {
 public:
  // store.cpp
  Store(std::size_t dim, const TableOptions& options);
  [[nodiscard]] std::size_t size() const override { return roster_.size(); }
  [[nodiscard]] std::size_t nbytes() const override;
  std::shared_ptr<keyrow::Reading> read(std::span<const Key> keys, const Use& use,
                                        const LookupOptions& options) override;
  std::shared_ptr<keyrow::Reading> lookup(std::span<const Key> keys, std::span<float> out,
                                          const LookupOptions& options) override;
  std::shared_ptr<keyrow::Reading> pool(std::span<const Key> keys,
                                        std::span<const std::int64_t> offsets, std::span<float> out,
                                        const PoolOptions& options) override;
  void contains(std::span<const Key> keys, std::span<bool> out) const override;
  std::size_t erase(std::span<const Key> keys) override;
  std::size_t expire(std::uint64_t calls) override;

  // inserting.cpp
  void put(const RowsView& rows) override;
  void reset_state(const Optimizer& optimizer, std::span<const Key> keys,
                   std::span<const float> state) override;

  // training.cpp
  [[nodiscard]] std::shared_ptr<Gradient::Part> backward(const keyrow::Reading& reading,
                                                         OutputGradient grads) const override;
  bool backward_weights(const keyrow::Reading& reading, std::span<const float> grads,
                        std::span<float> out) const override;
  [[nodiscard]] std::shared_ptr<Gradient::Part> coalesce(Parts parts) const override;
  std::span<float> own_values(std::shared_ptr<Gradient::Part>& part) const override;
  void update(std::span<const Key> keys, std::span<const float> grads, Stepping step) override;
  void update(Parts parts, Stepping step) override;

  // transfer.cpp
  [[nodiscard]] Listing list(List which) const override;
  void gather(Matrix which, std::span<const Row> rows, std::span<float> out) const override;
  std::span<const std::byte> packed(Matrix which, std::span<const Row> rows,
                                    std::span<std::byte> scratch) const override;
  void mark_exported(std::span<const Row> rows) override;
  void mark_saved() override;
  void overlay(const Overlay& file) override;
  void fill(Matrix which, std::size_t offset, std::span<std::byte> scratch,
            const Write& write) override;
  void succeed(const keyrow::Store& old) override;

 private:
  class Insertion;

  [[nodiscard]] const RowArray& array(Matrix which) const {
    return which == Matrix::values ? values_ : state_;
  }
  // These two return whether each key was a new one. If so, their values are also written to
  // `out`, if that is set, while they are in the cache.
  bool probe(std::span<const Key> keys, const LookupOptions& options, Reading& reading,
             float* out = nullptr);
  bool find_or_insert(std::span<const Key> keys, Occurrences occurrences, Buffer<Row>& rows,
                      float* out);
  void admit(std::span<const Key> keys, Occurrences occurrences, std::span<Row> rows,
             std::size_t absent);
  void update(const Terms& terms, Stepping step);
  std::size_t remove(std::span<const Row> rows, std::span<const Row> seats);
  [[nodiscard]] RowArray state_for(const TableOptions& options) const;
  void fill_absent_row() noexcept;
  void follow_default_key() noexcept;

  Roster roster_;
  Roster waiting_;  // Its rows, the seats, hold nothing but a counter.
  RowArray values_;
  RowArray state_;
  bool state_is_zero_ = true;  // Spares a table that is never trained from touching that memory.
  Row default_row_ = absent_row;
};

}  // namespace keyrow::cpu
