// A gradient before its duplicate rows are summed.
#pragma once

#include <cstdint>
#include <span>

#include "table/row.h"

namespace keyrow::cpu {

// Term i adds weights[i] * values[sources[i]] to rows[i]. The keys of a bag share one source, so a
// pooled gradient is never expanded to a row a key.
struct Terms {
  std::span<const Row> rows;
  const float* values = nullptr;
  const std::uint32_t* sources = nullptr;  // If null, term i reads values[i].
  const float* weights = nullptr;          // If null, all ones.
  // Shaped like values. If set, term i counts only the elements whose winner is i. No weights then.
  const std::uint32_t* winners = nullptr;
  bool coalesced = false;  // The rows are distinct, none is absent, and the three above are null.
};

}  // namespace keyrow::cpu
