// What passes from a forward call to its backward call, and from there to the optimizer step.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "keyrow/device.h"

namespace keyrow {

struct Internals;
struct TableCore;

enum class Pooling : std::uint8_t { sum, mean, max };

// The gradient of a lookup's or pool's output. It may be some columns of a wider array, as it is
// when the outputs of several tables were concatenated.
struct OutputGradient {
  const float* data;
  std::size_t rows;
  std::size_t stride;  // Floats from one row to the next.
};

// The rows that a lookup or pool call read, so that training probes each key once. It owns copies
// of all it needs: the caller may reuse the keys, offsets and weights.
class Probe {
 public:
  struct Record;

  // The number of keys in the call.
  [[nodiscard]] std::size_t size() const;

 private:
  friend Internals;

  std::shared_ptr<const Record> record_;
};

// The pending gradient of one table: a sum of the results of Table::backward. It is a value, and
// copies are cheap. The share of a key that has since been erased or evicted is dropped.
class Gradient {
 public:
  struct Part;

  // Rows that live as long as `owner`.
  struct Values {
    std::span<float> values;
    std::shared_ptr<void> owner;
    Device device;  // The table's.
  };

  // Throws if the two belong to different tables.
  Gradient& operator+=(const Gradient& other);

  // The number of keys that it was made from, with repeats.
  [[nodiscard]] std::size_t terms() const { return terms_; }

  // Sums the terms of each key, leaving one row a key.
  void coalesce();

  // Coalesces, and returns the rows in no set order, to be measured or changed in place, as by
  // clipping. They belong to this gradient until it is next copied or changed.
  Values values();
  // The same, but rows of zeros may follow. That spares a wait for a GPU.
  Values padded_values();

 private:
  friend Internals;

  Values own_values(bool padded);

  std::shared_ptr<TableCore> table_;
  std::uint64_t numbering_ = 0;
  std::size_t terms_ = 0;
  std::vector<std::shared_ptr<Part>> parts_;
};

}  // namespace keyrow
