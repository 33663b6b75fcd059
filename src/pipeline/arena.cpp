#include "pipeline/arena.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "pipeline/queue.h"

namespace keyrow {
namespace {

// With a block for each array, AddressSanitizer sees where one ends.
#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
constexpr bool shares_blocks = false;
#else
constexpr bool shares_blocks = true;
#endif

constexpr std::size_t smallest_chunk = std::size_t{4} << 10;
constexpr std::size_t largest_chunk = std::size_t{8} << 20;

}  // namespace

void* Arena::take_bytes(Queue& queue, std::size_t bytes) {
  const std::size_t size = (bytes + alignment - 1) / alignment * alignment;
  const auto cut = [&](Chunk& chunk) {
    // Arrays whose sizes are powers of two would else share their cache sets.
    const std::size_t gap = size >= smallest_chunk ? 5 * alignment : 0;
    return chunk.block.data + std::exchange(chunk.used, chunk.used + size + gap);
  };
  const auto fits = [&](const Chunk& chunk) {
    return shares_blocks && chunk.used + size <= chunk.block.size;
  };
  taken_ += size;
  if (fits(first_)) return cut(first_);
  if (const auto found = std::ranges::find_if(chunks_, fits); found != chunks_.end()) {
    return cut(*found);
  }
  const bool alone = !shares_blocks || size > largest_chunk / 4;
  const std::size_t wanted = std::clamp(std::bit_ceil(taken_), smallest_chunk, largest_chunk);
  return cut(chunks_.emplace_back(queue.allocate(alone ? size : wanted)));
}

void Arena::rewind() {
  taken_ = first_.used = 0;
  for (Chunk& chunk : chunks_) chunk.used = 0;
}

}  // namespace keyrow
