// The 64-bit mixer behind the index and the first values.
#pragma once

#include <cstdint>

#include "table/shared.h"

namespace keyrow {

// A bijection in which each input bit affects each output bit (the SplitMix64 finalizer).
KEYROW_SHARED constexpr std::uint64_t mix(std::uint64_t x) {
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
  return x ^ (x >> 31);
}

}  // namespace keyrow
