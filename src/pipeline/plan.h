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
  std::size_t block;     // Rows that stay in the L1 cache between the phases of a two-phase kernel.
};

inline constexpr std::size_t largest_update_block = 2048;

// The cache lines that a core of this CPU should have on their way.
std::size_t lines_ahead();

inline Plan plan_for(Operation operation, std::size_t dim) {
  const std::size_t ahead = lines_ahead();
  const std::size_t lines = (dim + 15) / 16;
  const std::size_t streams = operation == Operation::update ? 3 : 1;
  return {
      .dim = dim,
      .one_strip = std::has_single_bit(dim),
      .prefetch = std::clamp<std::size_t>(ahead / (lines * streams), 2, ahead / 2),
      .block = std::max<std::size_t>(
          (operation == Operation::update ? largest_update_block : 4096) / dim, 1),
  };
}

// On a GPU, `lanes` neighbouring threads share a row, and each moves `width` elements at a time.
struct LanePlan {
  unsigned dim;
  unsigned width;
  unsigned lanes;
};

// `addresses` is the bitwise or of the addresses and byte strides of the float32 arrays that keyrow
// did not allocate. A width of 8 would move 16 bytes of a 16-bit row, but its registers would leave
// room for half as many threads.
constexpr LanePlan lane_plan_for(std::size_t dim, std::uintptr_t addresses) {
  unsigned width = 4;
  while (width > 1 && (dim % width != 0 || addresses % (width * sizeof(float)) != 0)) width /= 2;
  const auto columns = static_cast<unsigned>(dim);
  // Up to a warp. A row so long that each lane would take over 8 turns gets a block.
  const unsigned pieces = columns / width;
  return {.dim = columns, .width = width, .lanes = pieces > 8 * 32 ? 256 : std::min(pieces, 32U)};
}

// The baseline, with a thread for each element.
constexpr LanePlan plain_lane_plan(std::size_t dim) {
  const auto columns = static_cast<unsigned>(dim);
  return {.dim = columns, .width = 1, .lanes = std::min(columns, 256U)};
}

}  // namespace keyrow
