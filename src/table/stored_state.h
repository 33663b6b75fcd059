// Optimizer state as callers see it, and as it is stored: 16 bits hold a squared slot's root.
#pragma once

#include <span>

#include "keyrow/buffer.h"
#include "keyrow/options.h"

namespace keyrow {

// Callers' state, still as float32, with the numbers that such a table stores.
class StoredState {
 public:
  StoredState(std::span<const float> state, std::size_t dim, const TableOptions& options);

  [[nodiscard]] std::span<const float> floats() const { return stored_.empty() ? given_ : stored_; }

 private:
  std::span<const float> given_;
  Buffer<float> stored_;
};

// The reverse, in place.
void from_stored(std::span<float> state, std::size_t dim, const TableOptions& options);

// Converts whole rows of stored state from format version 1, whose z is today's times lr.
void upgrade_ftrl(std::span<std::byte> rows, std::size_t dim, const Ftrl& ftrl, Dtype dtype);

}  // namespace keyrow
