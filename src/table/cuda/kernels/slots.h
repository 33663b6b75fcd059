// The index: one word a slot, with linear probing.
//
// A slot holds 31 bits of the key's hash and a number that leads to the key: its row, or during an
// insert its position in the batch. So one atomic publishes a key, and no key is reserved.
#pragma once

#include "runtime/cuda/kernel.h"
#include "table/cuda/kernels/views.h"
#include "table/hash.h"

namespace keyrow::cuda {

inline constexpr Word empty_slot = 0;
inline constexpr Word erased_slot = padding_row;  // A row that no key has.
inline constexpr Word claim_bit = Word{1} << 32;  // The number is a position.

KEYROW_DEVICE std::uint32_t number_in(Word slot) { return static_cast<std::uint32_t>(slot); }

struct Probing {
  KEYROW_DEVICE Probing(const RosterView& roster, Key key)
      : mask((std::size_t{1} << roster.bits) - 1) {
    const std::uint64_t hash = mix(static_cast<std::uint64_t>(key) ^ roster.salt);
    at = hash >> (64 - roster.bits);
    tag = hash << 33;
  }

  KEYROW_DEVICE void next() { at = (at + 1) & mask; }
  [[nodiscard]] KEYROW_DEVICE bool may_be(Word slot) const {
    return (slot ^ tag) >> 33 == 0 && slot != erased_slot;
  }

  std::size_t mask;
  std::size_t at;
  Word tag;
};

KEYROW_DEVICE bool is_padding(const RosterView& roster, Key key) {
  return roster.padded && key == roster.padding_key;
}

KEYROW_DEVICE Row find(const RosterView& roster, Key key) {
  if (is_padding(roster, key)) return padding_row;
  for (Probing probe(roster, key);; probe.next()) {
    const Word slot = roster.slots[probe.at];
    if (slot == empty_slot) return absent_row;
    if (probe.may_be(slot) && roster.infos[number_in(slot)].key == key) return number_in(slot);
  }
}

}  // namespace keyrow::cuda
