// Row numbers, which a probe returns and the kernels follow.
#pragma once

#include <cstdint>

namespace keyrow {

using Row = std::uint32_t;

// Row 0 belongs to no key and holds zeros. An absent key probes to it, so reads need no branch.
inline constexpr Row absent_row = 0;

}  // namespace keyrow
