// A fast, stable hash of bytes, for checksums, cache keys and text IDs.
#pragma once

#include <cinttypes>
#include <cstddef>
#include <cstdio>
#include <span>
#include <string>

namespace keyrow {

// XXH3's 64-bit hash. Files and users' keys depend on its values.
std::uint64_t digest(std::span<const std::byte> bytes, std::uint64_t seed = 0);

inline constexpr std::size_t hex_digits = 16;

inline std::string hex(std::uint64_t number) {
  char digits[hex_digits + 1];
  std::snprintf(digits, sizeof(digits), "%016" PRIx64, number);
  return digits;
}

}  // namespace keyrow
