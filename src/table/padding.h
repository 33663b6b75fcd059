// Leaves the padding key out of bags.
#pragma once

#include <span>

#include "table/row.h"

namespace keyrow {

// For a sum, where the row's zeros do the rest. A weight that is not finite must not spoil them.
inline void zero_padding_weights(std::span<const Row> rows, std::span<float> weights) {
  for (std::size_t i = 0; i < weights.size(); ++i) {
    weights[i] = rows[i] == padding_row ? 0 : weights[i];
  }
}

// For a mean or max. Closes the gaps, and returns the number of rows left.
inline std::size_t drop_padding(std::span<Row> rows, std::span<std::uint32_t> starts) {
  std::uint32_t kept = 0;
  std::uint32_t at = 0;
  for (std::uint32_t& end : starts.subspan(1)) {
    for (; at < end; ++at) {
      const Row row = rows[at];
      rows[kept] = row;
      kept += static_cast<unsigned>(row != padding_row);
    }
    end = kept;
  }
  return kept;
}

}  // namespace keyrow
