// A secret of each index, so that crafted IDs cannot crowd it. No result depends on it.
#pragma once

#include <atomic>
#include <random>

#include "table/hash.h"

namespace keyrow {

inline std::uint64_t random_salt() {
  static std::atomic<std::uint64_t> next = [] {
    std::random_device source;
    return std::uniform_int_distribution<std::uint64_t>()(source);
  }();
  return mix(next++);
}

}  // namespace keyrow
