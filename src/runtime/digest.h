// A fast, stable hash of bytes, for checksums, cache keys and text IDs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace keyrow {

// XXH3's 64-bit hash. Files and users' keys depend on its values.
std::uint64_t digest(std::span<const std::byte> bytes, std::uint64_t seed = 0);

}  // namespace keyrow
