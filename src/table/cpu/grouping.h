// Brings the duplicates of a batch together.
#pragma once

#include <span>

#include "keyrow/buffer.h"
#include "table/row.h"

namespace keyrow::cpu {

// The distinct rows of a batch in ascending order, without absent_row. Row rows[g] stands at
// positions[starts[g]] up to positions[starts[g + 1]], which ascend too.
class Grouping {
 public:
  // All memory for a batch of this size is taken here, so that group() cannot fail.
  explicit Grouping(std::size_t batch);

  void group(std::span<const Row> batch) noexcept;

  [[nodiscard]] std::span<const Row> rows() const { return {rows_.data(), count_}; }
  [[nodiscard]] std::span<const std::uint32_t> starts() const {
    return {starts_.data(), count_ + 1};
  }
  [[nodiscard]] std::span<const std::uint32_t> positions() const {
    return {positions_.data(), starts_[count_]};
  }

 private:
  using Item = std::uint64_t;  // The row, above its position.

  void split(std::span<const Item> sorted) noexcept;

  std::size_t threads_;
  Buffer<Item> items_;
  Buffer<Item> spare_;
  Buffer<std::uint32_t> counts_;
  Buffer<Row> rows_;
  Buffer<std::uint32_t> starts_;
  Buffer<std::uint32_t> positions_;
  std::size_t count_ = 0;
};

}  // namespace keyrow::cpu
