// The index's layout, shared by its owner and the probe kernels.
#pragma once

#include <cstddef>
#include <cstdint>

#include "table/hash.h"
#include "table/slot.h"

namespace keyrow::cpu {

// One cache line. All zeros is an empty bucket, and no key is reserved: entries fill from the
// front, and a free entry's slot is absent_slot.
struct alignas(64) Bucket {
  static constexpr unsigned entries = 5;

  std::int64_t keys[entries];
  Slot slots[entries];
  std::uint32_t used : 8;
  std::uint32_t passed : 24;  // Keys that found this bucket full and lie in a later one.

  [[gnu::always_inline]] void remove(unsigned entry) {
    const unsigned last = --used;
    keys[entry] = keys[last];
    slots[entry] = slots[last];
    slots[last] = absent_slot;
  }
};
static_assert(sizeof(Bucket) == 64);

// A view of the buckets. They come in parts, and a probe never leaves its part. So threads can
// change different parts at once, and a part can be split alone (linear hashing).
struct Buckets {
  static constexpr unsigned part_bits = 10;
  static constexpr std::size_t per_part = std::size_t{1} << part_bits;

  Bucket* at;
  std::size_t count;      // A power of two, or whole parts.
  std::size_t mask;       // The next power of two, less one.
  std::size_t part_mask;  // The buckets in a part, less one.
  std::uint64_t salt;

  [[gnu::always_inline]] std::uint64_t hash(std::int64_t key) const {
    return mix(static_cast<std::uint64_t>(key) ^ salt);
  }

  // A part that has not been split yet also holds the keys of its future twin.
  [[gnu::always_inline]] std::size_t home(std::int64_t key) const {
    const std::size_t bucket = hash(key) & mask;
    return bucket & (mask >> static_cast<unsigned>(bucket >= count));
  }

  [[gnu::always_inline]] std::size_t next(std::size_t bucket) const {
    return (bucket & ~part_mask) | ((bucket + 1) & part_mask);
  }

  // Adds a key that is not here yet.
  [[gnu::always_inline]] void place(std::size_t bucket, std::int64_t key, Slot slot) const {
    for (; at[bucket].used == Bucket::entries; bucket = next(bucket)) ++at[bucket].passed;
    Bucket& free = at[bucket];
    const unsigned entry = free.used++;
    free.keys[entry] = key;
    free.slots[entry] = slot;
  }
};

}  // namespace keyrow::cpu
