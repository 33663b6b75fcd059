// The index of a published table, for each device. docs/serving.md describes it.
#pragma once

#include "pipeline/operands.h"
#include "table/hash.h"

namespace keyrow {

// Maps the high half of a hash evenly to the numbers under `count`.
constexpr std::uint32_t scaled_to(std::uint64_t hash, std::uint32_t count) {
  return static_cast<std::uint32_t>(((hash >> 32) * count) >> 32);
}

// A minimal perfect hash, in the manner of PTHash: a key's bucket has a pilot, which was chosen so
// that the keys of a part get distinct places. Nothing probes, so no damage can make a search
// endless.
struct PerfectHash {
  static constexpr unsigned part_bits = 9;

  static constexpr std::size_t buckets_for(std::size_t keys) { return (keys / 3) + 1; }
  static constexpr std::size_t parts_for(std::size_t keys) {
    return ((buckets_for(keys) - 1) >> part_bits) + 1;
  }

  struct Part {
    std::uint32_t first;
    std::uint32_t end;

    [[nodiscard]] constexpr std::uint32_t place(std::uint64_t hash, std::uint16_t pilot) const {
      return first +
             scaled_to((hash ^ (pilot * 0x9E3779B97F4A7C15)) * 0xBF58476D1CE4E5B9, end - first);
    }
  };

  std::uint64_t salt;
  std::uint32_t buckets;
  const std::uint16_t* pilots;
  const std::uint32_t* starts;  // Each part's first place, and the end of the last.

  [[nodiscard]] KEYROW_SHARED std::uint64_t hash(Key key) const {
    return mix(static_cast<std::uint64_t>(key) ^ salt);
  }
  [[nodiscard]] KEYROW_SHARED std::uint32_t bucket(std::uint64_t hash) const {
    return scaled_to(hash, buckets);
  }
  [[nodiscard]] KEYROW_SHARED Part part_of(std::uint32_t bucket) const {
    const std::uint32_t* const first = starts + (bucket >> part_bits);
    return {first[0], first[1]};
  }
  [[nodiscard]] KEYROW_SHARED std::uint32_t place(std::uint64_t hash) const {
    return part_of(bucket(hash)).place(hash, pilots[bucket(hash)]);
  }
};

// What deltas have made of a key. All zeros is an empty cell.
struct alignas(16) Change {
  Key key;
  Slot slot;  // absent_slot if it was erased.
  bool used;
  bool in_file;
};

// The keys of a published file, and over them the changes of its deltas. It never changes.
struct PublishedIndex {
  PerfectHash file;
  const Key* keys;  // By place. That at place p has the slot first_slot + p.
  std::uint32_t size;
  const Change* changes;  // With linear probing, and never full.
  std::uint32_t cells;    // 0 before the first delta.
  bool padded;
  Key padding_key;
  Slot default_slot;  // Whose row an absent key reads.
  // A Bloom filter of the changed keys, with a byte for each cell. Only a CPU has it.
  const std::uint8_t* filter;

  static constexpr unsigned filter_bit(std::uint64_t hash) { return 1U << (hash % 8); }

  // A damaged file may give any place.
  [[nodiscard]] KEYROW_SHARED Slot in_file(Key key, std::uint32_t place) const {
    return place < size ? (first_slot + place) & -static_cast<Slot>(keys[place] == key)
                        : absent_slot;
  }

  // The key's cell, or the empty one where it would go.
  [[nodiscard]] KEYROW_SHARED std::uint32_t cell_of(Key key, std::uint64_t hash) const {
    std::uint32_t at = scaled_to(hash, cells);
    while (changes[at].used && changes[at].key != key) at = at + 1 == cells ? 0 : at + 1;
    return at;
  }

  // The steps are apart, so that a CPU can fetch ahead between them.
  [[nodiscard]] KEYROW_SHARED Slot find(Key key, std::uint64_t hash, std::uint32_t place) const {
    if (padded && key == padding_key) return padding_slot;
    if (cells != 0) {
      if (const Change& change = changes[cell_of(key, hash)]; change.used) return change.slot;
    }
    return in_file(key, place);
  }
  [[nodiscard]] KEYROW_SHARED Slot find(Key key) const {
    return find(key, file.hash(key), file.place(file.hash(key)));
  }
};

}  // namespace keyrow
