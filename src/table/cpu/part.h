// The storage behind keyrow::Gradient.
#pragma once

#include "table/cpu/terms.h"
#include "table/store.h"

namespace keyrow::cpu {

// Owns the arrays of one Terms.
struct Part : Gradient::Part {
  Buffer<Row> rows;
  Buffer<float> values;
  Buffer<std::uint32_t> sources;
  Buffer<float> weights;
  bool coalesced = false;
  std::uint64_t epoch = 0;  // The roster's, when `rows` were probed.

  [[nodiscard]] Terms terms() const {
    return {.rows = rows,
            .values = values.data(),
            .sources = sources.data(),
            .weights = weights.data(),
            .coalesced = coalesced};
  }
};

}  // namespace keyrow::cpu
