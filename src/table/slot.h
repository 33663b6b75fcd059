// A slot is the number of a row's place in a table's arrays. The index maps keys to slots.
#pragma once

#include <cstdint>

namespace keyrow {

using Slot = std::uint32_t;

// Two slots belong to no key, so that reads need no branch. Neither takes a gradient.
inline constexpr Slot absent_slot = 0;   // Its row is what an absent key reads as.
inline constexpr Slot padding_slot = 1;  // Its row is zeros.
inline constexpr Slot first_slot = 2;

// A Group lists the segments of slots below this in ascending order, so it can sort small numbers.
inline constexpr Slot ascending_slots = 32;

// A table keeps track of its changes for two chains of files, and for a save that is under way. If
// that succeeds, its marks become those of the checkpoints.
enum Chain : std::uint8_t { checkpoints, publications, snapshots, chain_count };

inline constexpr Chain chains[] = {checkpoints, publications, snapshots};

constexpr unsigned bit_of(Chain chain) { return 1U << chain; }
inline constexpr unsigned all_chains = (1U << chain_count) - 1;

// All zeros is a slot that no key has had.
struct alignas(32) SlotInfo {
  std::uint64_t counter;
  std::uint64_t last_use;
  std::int64_t key;
  std::uint64_t freed_in : 55;  // The epoch that began when this slot last lost its key.
  std::uint64_t live : 1;
  std::uint64_t saved : 3;    // A bit for each chain: its last file has this key.
  std::uint64_t changed : 3;  // Written since that file. Mere use shows in last_use.
  std::uint64_t exported : 1;
  std::uint64_t filtered : 1;
};
static_assert(sizeof(SlotInfo) == 32);

}  // namespace keyrow
