// Shares segments of uneven length among threads.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "runtime/parallel.h"

namespace keyrow::cpu {

// Calls body(begin, end) on ranges of whole segments, of about equal cost. An entry costs 1, and a
// segment `overhead` more.
template <class F>
void parallel_segments(std::span<const std::uint32_t> starts, std::size_t overhead,
                       std::size_t grain, const F& body) {
  const auto cost_before = [&](const std::uint32_t& start) {
    return start + (overhead * static_cast<std::size_t>(&start - starts.data()));
  };
  const auto segment_at = [&](std::size_t cost) {
    return static_cast<std::size_t>(std::ranges::lower_bound(starts, cost, {}, cost_before) -
                                    starts.begin());
  };
  parallel_for(cost_before(starts.back()), grain, [&](std::size_t begin, std::size_t end) {
    body(segment_at(begin), segment_at(end));
  });
}

}  // namespace keyrow::cpu
