// How each operation walks its rows. A plan sets speed only: all plans give the same bits.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>

namespace keyrow {

enum class Operation : std::uint8_t { copy, fill, reduce, update };

struct Plan {
  std::size_t dim;
  bool one_strip;        // The row is one power-of-two strip, for code with no loop over columns.
  std::size_t prefetch;  // Rows to fetch ahead.
  std::size_t grain;     // The fewest rows that are worth a thread.
  std::size_t block;     // Rows that stay in the L1 cache between the phases of a two-phase kernel.
};

constexpr Plan plan_for(Operation operation, std::size_t dim) {
  const std::size_t lines = (dim + 15) / 16;
  const std::size_t streams = operation == Operation::update ? 3 : 1;
  // Arithmetic makes a row of these two about four times the work of copying it.
  const std::size_t cost = operation == Operation::update || operation == Operation::fill ? 4 : 1;
  return {
      .dim = dim,
      .one_strip = std::has_single_bit(dim),
      .prefetch = std::clamp<std::size_t>(96 / (lines * streams), 2, 48),
      .grain = std::max<std::size_t>(4096 / (lines * cost), 1),
      .block = std::max<std::size_t>(4096 / dim, 1),
  };
}

}  // namespace keyrow
