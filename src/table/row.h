// Row numbers, which a probe returns and the kernels follow, and what is known of each row.
#pragma once

#include <cstdint>

namespace keyrow {

using Row = std::uint32_t;

// Two rows belong to no key, so that reads need no branch. Neither takes a gradient.
inline constexpr Row absent_row = 0;   // Holds what an absent key reads as.
inline constexpr Row padding_row = 1;  // Holds zeros.
inline constexpr Row first_row = 2;

// All zeros is a row that no key has had.
struct alignas(32) RowInfo {
  std::uint64_t counter;
  std::uint64_t last_use;
  std::int64_t key;
  std::uint64_t freed_in : 59;  // The epoch that began when this row last lost its key.
  std::uint64_t live : 1;
  std::uint64_t saved : 1;    // The chain's last file has this key.
  std::uint64_t changed : 1;  // Written since that file. Mere use shows in last_use.
  std::uint64_t exported : 1;
  std::uint64_t filtered : 1;
};
static_assert(sizeof(RowInfo) == 32);

}  // namespace keyrow
