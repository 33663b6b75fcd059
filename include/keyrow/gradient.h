// What passes from a forward call to its backward call, and from there to the optimizer step.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "keyrow/buffer.h"

namespace keyrow {

struct TableCore;

enum class Pooling : std::uint8_t { sum, mean, max };

// The rows that a lookup or pool call read, so that training probes each key once. It owns copies
// of all it needs: the caller may reuse the keys, offsets and weights.
class Probe {
 public:
  // The number of keys in the call.
  [[nodiscard]] std::size_t size() const { return rows_.size(); }

 private:
  friend class Table;
  friend struct TableCore;

  // A mean or max leaves its padding out.
  [[nodiscard]] std::span<const std::uint32_t> rows() const {
    return {rows_.data(), offsets_.empty() ? size() : offsets_[offsets_.size() - 1]};
  }
  [[nodiscard]] std::size_t outputs() const {
    return offsets_.empty() ? size() : offsets_.size() - 1;
  }

  std::uint64_t numbering_ = 0;  // Which table's row numbers these are.
  std::uint64_t epoch_ = 0;      // Which keys those rows belonged to.
  std::uint64_t version_ = 0;    // Which values those rows held.
  Buffer<std::uint32_t> rows_;
  Buffer<std::uint32_t> offsets_;  // Empty after a lookup.
  Pooling mode_ = Pooling::sum;
  Buffer<float> weights_;
  Buffer<std::uint32_t> winners_;  // For max: the position of the key behind each output element.
};

// The pending gradient of one table: a sum of the results of Table::backward. It is a value, and
// copies are cheap. The share of a key that has since been erased or evicted is dropped.
class Gradient {
 public:
  struct Part;

  struct Values {
    std::span<float> values;
    std::shared_ptr<void> owner;
  };

  // Throws if the two belong to different tables.
  Gradient& operator+=(const Gradient& other);

  // Sums the terms of each key, leaving one row a key.
  void coalesce();

  // Coalesces, and returns the rows in no set order, to be measured or changed in place, as by
  // clipping. They belong to this gradient until it is next copied or changed.
  Values values();

 private:
  friend class Table;

  std::shared_ptr<TableCore> table_;
  std::uint64_t numbering_ = 0;
  std::vector<std::shared_ptr<Part>> parts_;
};

}  // namespace keyrow
