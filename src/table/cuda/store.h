// A table's contents in a GPU's memory.
#pragma once

#include "table/cuda/kernels/reduce.h"
#include "table/cuda/roster.h"

namespace keyrow::cuda {

struct RowArray {
  std::size_t width;
  Dtype dtype;
  Array<std::byte> bytes = {};

  [[nodiscard]] std::size_t row_bytes() const { return width * size_of(dtype); }
  [[nodiscard]] std::size_t rows() const {
    return width == 0 ? max_table_rows + first_row : bytes.size / row_bytes();
  }
  [[nodiscard]] Target target() const { return {.data = bytes.data(), .dtype = dtype}; }

  void reserve(Call& call, Room room) {
    grow(call, bytes, {room.needed * row_bytes(), room.wanted * row_bytes()});
  }
};

struct Reading : keyrow::Reading {
  Array<Row> rows;
  // The rest is of a pool.
  Array<std::uint32_t> starts;
  Array<std::uint32_t> lengths;  // For a mean.
  Array<float> weights;
  Array<std::uint32_t> winners;  // For max: the position of the key behind each output element.
  Pooling mode = Pooling::sum;
};

struct Part;

class Store final : public keyrow::Store {
 public:
  // store.cpp
  Store(Call& call, std::size_t dim, const TableOptions& options);
  [[nodiscard]] std::size_t size() const override;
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
  // All zeros, with room for as many rows as the values have.
  [[nodiscard]] RowArray state_for(Call& call, const TableOptions& options) const;
  void reserve(Call& call, std::size_t count);
  void probe(Call& call, std::span<const Key> keys, const LookupOptions& options, Reading& reading);
  void find_or_insert(Call& call, const Key* keys, const std::uint32_t* occurrences,
                      const Array<Row>& rows);
  void open_rows(Call& call, const Arrival& arrival, bool draw);
  std::size_t remove(Call& call, const Grouping& for_rows, Row* rows, const Grouping& for_seats,
                     Row* seats);
  [[nodiscard]] std::shared_ptr<Part> join(Call& call, Parts parts) const;
  void update(Call& call, const Row* rows, const Runs& grads, Stepping step);
  void download(Matrix which, std::span<const Row> rows, Target out) const;
  void follow_default_key(Call& call, std::uint64_t epoch);
  // Ends a call that added or removed keys.
  void close(Call& call);

  Roster roster_;
  Roster waiting_;  // Its rows, the seats, hold nothing but a counter.
  RowArray values_;
  RowArray state_;
};

}  // namespace keyrow::cuda
