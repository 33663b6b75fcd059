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

  [[nodiscard]] std::span<const float> floats() const { return roots_.empty() ? given_ : roots_; }

 private:
  std::span<const float> given_;
  Buffer<float> roots_;
};

// The reverse, in place.
void from_stored(std::span<float> state, std::size_t dim, const TableOptions& options);

}  // namespace keyrow
