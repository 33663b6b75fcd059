// One lookup or pool over rows that are known by number, and its backward pass.
#pragma once

#include "keyrow/table.h"
#include "table/cpu/elements.h"
#include "table/gradient_part.h"

namespace keyrow {

class Reading {
 public:
  // A lookup.
  explicit Reading(std::size_t dim) : dim_(dim) {}
  // A pool. It checks its arguments and takes all its memory. With `keep` it copies what the
  // backward pass needs, and `padded` is whether the rows may hold padding_row.
  Reading(std::size_t dim, std::size_t key_count, std::span<const std::int64_t> offsets,
          const PoolOptions& options, bool keep, bool padded);

  [[nodiscard]] std::size_t outputs() const { return pooled() ? starts_.size() - 1 : rows.size(); }
  // Without the padding that a mean or max leaves out.
  [[nodiscard]] std::span<const Row> rows_read() const {
    return {rows.data(), pooled() ? starts_[outputs()] : rows.size()};
  }

  void read(cpu::Source source, float* out) noexcept;

  [[nodiscard]] Gradient::Part backward(std::span<const float> grads) const;
  void check_weight_gradients(std::span<const float> grads, std::span<float> out) const;
  void weight_gradients(cpu::Source source, const float* grads, float* out) const;

  Buffer<Row> rows;             // One for each key.
  std::uint64_t numbering = 0;  // Which table's row numbers these are.
  std::uint64_t epoch = 0;      // Which keys those rows belonged to.
  std::uint64_t version = 0;    // Which values they held.

 private:
  [[nodiscard]] bool pooled() const { return !starts_.empty(); }
  void leave_out_padding() noexcept;

  std::size_t dim_;
  Buffer<std::uint32_t> starts_;
  Pooling mode_ = Pooling::sum;
  bool padded_ = false;
  Buffer<float> kept_weights_;
  std::span<const float> weights_;
  Buffer<std::uint32_t> winners_;  // For max: the position of the key behind each output element.
};

}  // namespace keyrow
