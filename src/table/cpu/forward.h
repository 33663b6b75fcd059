// Reads rows by number, on all threads.
#pragma once

#include <cstdint>
#include <span>

#include "keyrow/gradient.h"
#include "table/elements.h"
#include "table/row.h"

namespace keyrow::cpu {

struct Bags {
  std::span<const Row> rows;
  std::span<const std::uint32_t> starts;
  std::span<const float> weights;  // Empty for none.
};

void gather(Source source, std::size_t dim, std::span<const Row> rows, Target out);

// For max, `winners` may be set to get the position of the key behind each element of `out`.
void pool(Source source, std::size_t dim, const Bags& bags, Pooling mode, float* out,
          std::uint32_t* winners);

}  // namespace keyrow::cpu
