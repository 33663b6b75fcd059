// The loops that take a batch's keys to the ranks that own them, and bring rows and gradients back.
#pragma once

#include "pipeline/operands.h"
#include "table/hash.h"

namespace keyrow {

constexpr std::size_t rank_of_key(Key key, std::size_t ranks) {
  return ((mix(static_cast<std::uint64_t>(key)) >> 32) * ranks) >> 32;
}

// A request is a key's two halves, and its number of occurrences.
inline constexpr std::size_t request_words = 3;

struct CopyWords {
  Count count;
  const std::uint32_t* from;  // If null, each word is `value`.
  std::uint32_t* to;
  std::uint32_t value = 0;

  KEYROW_SHARED void operator()(std::size_t i) const { to[i] = from != nullptr ? from[i] : value; }
};

// What an empty index would find.
struct FindNothing {
  Count count;
  const Key* keys;
  bool padded;
  Key padding_key;
  Slot* slots;

  KEYROW_SHARED void operator()(std::size_t i) const {
    slots[i] = padded && keys[i] == padding_key ? padding_slot : absent_slot;
  }
};

// Each rank stands as a slot, so that Group can order keys by owner.
struct NameOwners {
  Count count;
  const Key* keys;
  std::size_t ranks;
  Slot* owners;

  KEYROW_SHARED void operator()(std::size_t i) const {
    owners[i] = first_slot + static_cast<Slot>(rank_of_key(keys[i], ranks));
  }
};

// One owner's entries in that order.
struct OwnedKeys {
  std::uint32_t first;
  std::uint32_t count;
};

struct ListOwners {
  Count count;
  const Slot* owners;
  const std::uint32_t* starts;
  OwnedKeys* by_rank;

  KEYROW_SHARED void operator()(std::size_t i) const {
    by_rank[owners[i] - first_slot] = {starts[i], starts[i + 1] - starts[i]};
  }
};

// Writes the requests for one owner. Each key's first occurrence gets the slot that its row will
// have in the asking rank's own small table.
struct PackRequests {
  Count count;
  const std::uint32_t* order;
  const Key* distinct;
  const std::uint32_t* positions;
  const std::uint64_t* times;
  Slot first;
  Slot* slots;
  std::uint32_t* words;

  KEYROW_SHARED void operator()(std::size_t i) const {
    const auto key = static_cast<std::uint64_t>(distinct[order[i]]);
    const std::uint32_t position = positions[order[i]];
    std::uint32_t* const request = words + (i * request_words);
    request[0] = static_cast<std::uint32_t>(key);
    request[1] = static_cast<std::uint32_t>(key >> 32);
    request[2] = static_cast<std::uint32_t>(times[position]);
    slots[position] = first + static_cast<Slot>(i);
  }
};

struct UnpackRequests {
  Count count;
  const std::uint32_t* words;
  Key* keys;
  std::uint32_t* occurrences;

  KEYROW_SHARED void operator()(std::size_t i) const {
    const std::uint32_t* const request = words + (i * request_words);
    keys[i] = static_cast<Key>((std::uint64_t{request[1]} << 32) | request[0]);
    occurrences[i] = request[2];
  }
};

// Keys that their owners lack are absent in the small table too.
struct ForgetAbsent {
  Count count;
  const Slot* at_owners;
  Slot* slots;

  KEYROW_SHARED void operator()(std::size_t i) const {
    if (slots[i] >= first_slot && at_owners[slots[i] - first_slot] == absent_slot)
      slots[i] = absent_slot;
  }
};

// Where each of some distinct slots is in their list.
struct PlaceSlots {
  Count count;
  const Slot* slots;
  std::uint32_t* places;

  KEYROW_SHARED void operator()(std::size_t i) const {
    places[slots[i] - first_slot] = static_cast<std::uint32_t>(i);
  }
};

// Copies slots from a message.
struct TakeSlots {
  Count count;
  const Slot* from;
  Slot* to;
  std::size_t end;
  std::uint32_t* bad;

  KEYROW_SHARED void operator()(std::size_t i) const {
    to[i] = from[i];
    if (from[i] >= end) raise_flag(*bad);
  }
};

}  // namespace keyrow
