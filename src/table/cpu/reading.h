// One lookup or pool over rows that are known by number, and its backward pass.
#pragma once

#include "keyrow/table.h"
#include "table/cpu/part.h"
#include "table/elements.h"

namespace keyrow::cpu {

class Reading : public keyrow::Reading {
 public:
  // A lookup.
  Reading(std::size_t dim, std::size_t key_count)
      : keyrow::Reading{key_count, key_count}, dim_(dim) {}
  // A pool. It checks the offsets and takes all its memory. With `keep` it copies what the
  // backward pass needs, and `padded` is whether the rows may hold padding_row.
  Reading(std::size_t dim, std::size_t key_count, std::span<const std::int64_t> offsets,
          const PoolOptions& options, bool keep, bool padded);

  // Without the padding that a mean or max leaves out.
  [[nodiscard]] std::span<const Row> rows_read() const {
    return {rows.data(), pooled() ? starts_[starts_.size() - 1] : rows.size()};
  }

  void read(Source source, float* out) noexcept;

  [[nodiscard]] Part backward(OutputGradient grads) const;
  void weight_gradients(Source source, const float* grads, float* out) const;

  Buffer<Row> rows;  // One for each key.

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

}  // namespace keyrow::cpu
