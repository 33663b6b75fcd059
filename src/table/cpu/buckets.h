// The index's layout, shared by its owner and the probe kernels.
#pragma once

#include <cstddef>
#include <cstdint>

#include "table/hash.h"
#include "table/row.h"

namespace keyrow::cpu {

// One cache line. All zeros is an empty bucket, and no key is reserved: slots fill from the front,
// and a free slot's row is absent_row.
struct alignas(64) Bucket {
  static constexpr unsigned slots = 5;

  std::int64_t keys[slots];
  Row rows[slots];
  std::uint32_t used : 8;
  std::uint32_t passed : 24;  // Keys that found this bucket full and lie in a later one.

  [[gnu::always_inline]] void remove(unsigned slot) {
    const unsigned last = --used;
    keys[slot] = keys[last];
    rows[slot] = rows[last];
    rows[last] = absent_row;
  }
};
static_assert(sizeof(Bucket) == 64);

// A view of a power-of-two array of buckets, at least two.
struct Buckets {
  Bucket* at;
  unsigned bits;
  std::uint64_t salt;

  [[gnu::always_inline]] std::size_t count() const { return std::size_t{1} << bits; }

  // By the hash's top bits, so that moving to a larger array reads and writes in order.
  [[gnu::always_inline]] std::size_t home(std::int64_t key) const {
    return mix(static_cast<std::uint64_t>(key) ^ salt) >> (64 - bits);
  }

  [[gnu::always_inline]] std::size_t next(std::size_t bucket) const {
    return (bucket + 1) & (count() - 1);
  }

  // Adds a key that is not here yet.
  [[gnu::always_inline]] void place(std::size_t bucket, std::int64_t key, Row row) const {
    for (; at[bucket].used == Bucket::slots; bucket = next(bucket)) ++at[bucket].passed;
    Bucket& free = at[bucket];
    const unsigned slot = free.used++;
    free.keys[slot] = key;
    free.rows[slot] = row;
  }
};

}  // namespace keyrow::cpu
