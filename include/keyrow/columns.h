// Keys and offsets from a column of IDs in Arrow's memory format.
#pragma once

#include <cstdint>
#include <span>

#include "keyrow/buffer.h"
#include "keyrow/options.h"

struct ArrowArray;
struct ArrowSchema;

namespace keyrow {

// A bag of keys for each row of a column, in the form that Table::pool takes.
struct Bags {
  std::span<const Key> keys;     // They lie in `storage`, or if that is empty in the column itself.
  Buffer<std::int64_t> offsets;  // One more than the rows, from 0 to the number of keys.
  Buffer<Key> storage;
};

// Reads a column that comes in `chunks` through Arrow's C data interface. The caller still owns
// those, and must keep them for as long as it uses keys that lie in them.
//
// An integer is its own key, and text or bytes give their hash_string. A float must be a whole
// number that is small enough to be exact. A dictionary stands for its values, and a list is a bag.
// Nulls and NaNs are left out. Any other type or value throws std::invalid_argument.
Bags to_bags(const ArrowSchema& schema, std::span<const ArrowArray* const> chunks);

}  // namespace keyrow
