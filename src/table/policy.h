// The rules of a row's life, which each device applies in its own way.
#pragma once

#include "keyrow/options.h"
#include "table/row.h"
#include "table/shared.h"

namespace keyrow {

// Field by field: GCC would build a whole RowInfo on the stack, and stall on reading it back.
KEYROW_SHARED void give_to(Key key, RowInfo& info) {
  info.counter = info.last_use = 0;
  info.key = key;
  info.live = info.changed = 1;
  info.saved = info.exported = info.filtered = 0;
}

KEYROW_SHARED bool is_admitted(const RowInfo& waiting, std::uint64_t admit_after) {
  return waiting.counter >= admit_after;
}

KEYROW_SHARED bool has_expired(const RowInfo& info, std::uint64_t clock, std::uint64_t calls) {
  return clock - info.last_use >= calls;
}

KEYROW_SHARED bool was_freed_since(const RowInfo& info, std::uint64_t epoch) {
  return info.freed_in > epoch;
}

// The lowest rank is evicted first. Members compare in this order.
struct Rank {
  std::uint64_t counter;  // Zero under LRU.
  std::uint64_t last_use;
  Key key;

  // Without branches, which would be mispredicted in a partition.
  bool operator<(const Rank& other) const {
    const auto wide = [](const Rank& r) { return (__uint128_t{r.counter} << 64) | r.last_use; };
    return wide(*this) < wide(other) + static_cast<unsigned>(key < other.key);
  }
};

KEYROW_SHARED Rank rank_of(const RowInfo& info, Eviction policy) {
  return {.counter = policy == Eviction::lfu ? info.counter : 0,
          .last_use = info.last_use,
          .key = info.key};
}

// The arrays of a BasicUsage. Each is null if it was not given.
struct GivenUsage {
  const std::uint64_t* counters;
  const std::uint64_t* last_use;
  const std::uint8_t* filter_flags;
  const std::uint8_t* exported;

  KEYROW_SHARED void describe(std::size_t i, RowInfo& info) const {
    if (counters != nullptr) info.counter = counters[i];
    if (last_use != nullptr) info.last_use = last_use[i];
    if (filter_flags != nullptr) info.filtered = filter_flags[i] != 0;
    if (exported != nullptr) info.exported = exported[i] != 0;
    info.changed = 1;
  }
};

// place(array) says where the kernels find each array of a BasicUsage.
GivenUsage usage_at(const auto& usage, const auto& place) {
  const auto at = [&](auto array) { return array.empty() ? nullptr : place(array); };
  return {at(usage.counters), at(usage.last_use), at(usage.filter_flags), at(usage.exported)};
}

// After a save or load.
KEYROW_SHARED void mark_saved(RowInfo& info) {
  if (!info.changed && info.saved == info.live) return;  // Most lines stay clean.
  info.saved = info.live;
  info.changed = 0;
}

}  // namespace keyrow
