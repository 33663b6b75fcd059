// The storage behind keyrow::Gradient.
#pragma once

#include <memory>
#include <span>

#include "keyrow/buffer.h"
#include "keyrow/gradient.h"
#include "table/cpu/roster.h"
#include "table/terms.h"

namespace keyrow {

// Owns the arrays of one Terms. Gradients share parts, so a shared part is never changed.
struct Gradient::Part {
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

// One part with the terms of all, in order, less those of rows that `roster` has since freed. A
// lone part that needs no change is returned as it is.
std::shared_ptr<Gradient::Part> join(std::span<const std::shared_ptr<Gradient::Part>> parts,
                                     std::size_t dim, const cpu::Roster& roster);

}  // namespace keyrow
