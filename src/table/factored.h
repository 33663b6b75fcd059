// The backward pass of a lookup whose gradient is given as weighted, repeated rows.
#pragma once

#include "keyrow/table.h"

namespace keyrow {

// It adds weights[i] * values[sources[i]] to the gradient of key i. The sources are not checked.
struct Factors {
  std::span<const std::uint32_t> sources;
  std::span<const float> weights;
  std::span<const float> values;
};

// As Table::backward on the sum of the terms, but it keeps no row for each key.
Gradient backward_factored(const Table& table, const Probe& probe, std::span<const Factors> terms);

}  // namespace keyrow
