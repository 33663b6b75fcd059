// The steps of a row's life, and the other work that is the same for each item of a batch. A device
// calls loop(i) for each i below loop.count, in any order and on any threads.
#pragma once

#include <variant>

#include "pipeline/frames.h"
#include "pipeline/operands.h"
#include "pipeline/published.h"
#include "pipeline/routing.h"
#include "pipeline/status.h"
#include "table/policy.h"

namespace keyrow {

// Notes the sightings of a batch's distinct new keys, and decides what becomes of each.
struct Admit {
  Count count;
  const std::uint32_t* positions;
  const std::uint64_t* times;  // By position. If null, nothing is counted.
  const Slot* waiting_slots;
  SlotInfo* waiting;
  Moment clock;
  std::uint64_t admit_after;
  std::uint64_t* counters;  // What the key starts with, in its new slot.
  bool* admitted;
  bool* starts_waiting;
  bool* stops_waiting;

  [[nodiscard]] const void* address(std::size_t i) const { return waiting + waiting_slots[i]; }

  KEYROW_SHARED void operator()(std::size_t i) const {
    const bool waits = waiting_slots[i] != absent_slot;
    SlotInfo& info = waiting[waiting_slots[i]];
    const std::uint64_t before = waits ? info.counter : 0;
    const std::uint64_t seen = times != nullptr ? times[positions[i]] : 0;
    const bool enters = is_admitted(before + seen, admit_after);
    admitted[i] = enters;
    starts_waiting[i] = !enters && !waits;
    stops_waiting[i] = enters && waits;
    counters[i] = enters ? before : seen;  // A row's sightings come with those of the whole batch.
    if (waits && !enters) note_use(info, clock.get(), seen);
  }
};

// Gives distinct new keys their slots, in order: freed ones first.
struct Create {
  Count count;
  MapView map;
  const Key* keys;
  const std::uint32_t* picks;  // If set, key i has entry picks[i] of the next two arrays.
  const std::uint64_t* counters;
  const std::uint32_t* positions;
  std::uint64_t counter;  // In place of `counters`.
  Moment clock;
  Slot* created;
  Slot* slots;  // The batch's, of which those at `positions` are set.

  [[nodiscard]] constexpr Slot slot_for(std::size_t i) const {
    const Counts& counts = *map.counts;
    return i < counts.vacant ? map.free[counts.vacant - 1 - i]
                             : static_cast<Slot>(first_slot + counts.size + i);
  }

  [[nodiscard]] const void* address(std::size_t i) const { return map.infos + slot_for(i); }

  KEYROW_SHARED void operator()(std::size_t i) const {
    const Slot slot = created[i] = slot_for(i);
    const std::size_t pick = picks != nullptr ? picks[i] : i;
    give_to(keys[i], counters != nullptr ? counters[pick] : counter, clock.get(), map.infos[slot]);
    if (positions != nullptr) slots[positions[pick]] = slot;
  }
};

// A repeat of a new key gets what its first occurrence got.
struct Repeat {
  Count count;
  const std::uint32_t* firsts;
  Slot* slots;

  KEYROW_SHARED void operator()(std::size_t i) const {
    if (slots[i] == absent_slot && firsts[i] != i) slots[i] = slots[firsts[i]];
  }
};

// Takes their keys from distinct slots, and puts those on the free list.
struct Release {
  Count count;
  MapView map;
  const Slot* slots;
  Moment epoch;
  Key* keys;
  bool* saved[chain_count];  // Each may be null.

  [[nodiscard]] const void* address(std::size_t i) const { return map.infos + slots[i]; }

  KEYROW_SHARED void operator()(std::size_t i) const {
    SlotInfo& info = map.infos[slots[i]];
    keys[i] = info.key;
    KEYROW_UNROLLED
    for (unsigned c = 0; c < chain_count; ++c) {
      if (saved[c] != nullptr) saved[c][i] = is_saved(info, static_cast<Chain>(c));
    }
    info.live = 0;
    info.freed_in = epoch.get();
    map.free[map.counts->vacant + i] = slots[i];
  }
};

// Ends a Create or a Release, and sends the host the counts.
struct Recount {
  Counts* counts;
  Counts* mirror;
  Count created = {};
  Count released = {};
  Count erased[chain_count] = {};
  bool saved[chain_count] = {};  // The erased list is emptied first.
  std::optional<Moment> epoch = std::nullopt;
  const Slot* new_of_old = nullptr;  // If set, it ends a Renumber.
  std::uint64_t* tally = nullptr;    // If set, it counts the slots.
  Count count = {1};

  KEYROW_SHARED void operator()(std::size_t) const {
    const auto added = static_cast<std::uint32_t>(created.get());
    const auto removed = static_cast<std::uint32_t>(released.get());
    Counts now = *counts;
    if (epoch) now.epoch = epoch->get();
    if (tally != nullptr) *tally += added + removed;
    now.size += added - removed;
    now.vacant += removed - (added < now.vacant ? added : now.vacant);
    for (unsigned c = 0; c < chain_count; ++c)
      now.erased[c] = (saved[c] ? 0 : now.erased[c]) + static_cast<std::uint32_t>(erased[c].get());
    if (new_of_old != nullptr) {
      now.vacant = 0;
      now.default_slot = new_of_old[now.default_slot];
    }
    *counts = *mirror = now;
  }
};

struct FlagExpired {
  Count count;
  const SlotInfo* infos;
  std::uint64_t clock;
  std::uint64_t calls;
  bool* expired;

  KEYROW_SHARED void operator()(std::size_t i) const {
    expired[i] = has_expired(infos[i], clock, calls);
  }
};

// Numbers the live slots afresh, in their order, for smaller arrays.
struct Renumber {
  Count count;
  const Slot* olds;
  const SlotInfo* from;
  SlotInfo* to;
  Slot* new_of_old;
  Key* keys;
  Slot* news;

  KEYROW_SHARED void operator()(std::size_t i) const {
    const Slot slot = news[i] = new_of_old[olds[i]] = first_slot + static_cast<Slot>(i);
    to[slot] = from[olds[i]];
    keys[i] = to[slot].key;
  }
};

// Brings slots from before that up to date. Those that were free become absent_slot.
struct Relocate {
  Count count;
  const Slot* from;
  Slot* to;
  const Slot* new_of_old;
  std::uint64_t* dropped;

  KEYROW_SHARED void operator()(std::size_t i) const {
    to[i] = new_of_old[from[i]];
    if (from[i] >= first_slot && to[i] == absent_slot) add_shared(*dropped, 1);
  }
};

// Sets whichever of a BasicUsage's arrays are given, for distinct slots, and marks them changed.
struct Describe {
  Count count;
  MapView map;
  const Slot* slots;
  const std::uint32_t* positions;  // If set, where each slot's entry is.
  const std::uint64_t* counters;
  const std::uint64_t* last_use;
  const std::uint8_t* filter_flags;
  const std::uint8_t* exported;
  bool unranked;  // No ChooseVictims will hear of the new slots.

  [[nodiscard]] const void* address(std::size_t i) const { return map.infos + slots[i]; }

  KEYROW_SHARED void operator()(std::size_t i) const {
    SlotInfo& info = map.infos[slots[i]];
    const std::size_t at = positions != nullptr ? positions[i] : i;
    const Rank before = rank_of(info, map.counts->half_life);
    if (counters != nullptr) info.counter = counters[at];
    if (last_use != nullptr) info.last_use = last_use[at];
    if (unranked ? i == 0 : rank_of(info, map.counts->half_life) < before)
      raise_flag(map.counts->ranks_fell);
    if (filter_flags != nullptr) info.filtered = filter_flags[at] != 0;
    if (exported != nullptr) info.exported = exported[at] != 0;
    info.changed = all_chains;
  }
};

struct Mark {
  enum What : std::uint8_t { saved, snapshot_saved, changed, state_changed, exported };

  Count count;
  What what;
  SlotInfo* infos;
  const Slot* slots = nullptr;  // If null, the first `count`.
  Chain chain = checkpoints;    // That was saved.

  KEYROW_SHARED void operator()(std::size_t i) const {
    SlotInfo& info = infos[slots != nullptr ? slots[i] : i];
    if (what == saved) mark_saved(info, chain);
    if (what == snapshot_saved) adopt_snapshot(info);
    if (what == changed) info.changed = all_chains;
    if (what == state_changed) info.changed |= bit_of(checkpoints) | bit_of(snapshots);
    if (what == exported) info.exported = 1;
  }
};

// Takes the slots that are marked changed off a list.
struct SkipChanged {
  Count count;
  const SlotInfo* infos;
  Slot* slots;

  KEYROW_SHARED void operator()(std::size_t i) const {
    if (has_changed(infos[slots[i]], checkpoints)) slots[i] = absent_slot;
  }
};

// Makes the row of absent_slot a copy of the default key's, so readers need not look that key up.
// When the key comes or goes, absent_slot counts as freed. An item is 16 bits of the row.
struct FollowDefault {
  Count count;
  MapView map;
  const Slot* slot;  // The key's.
  const std::uint16_t* fallback;
  std::uint16_t* values;
  Moment epoch;
  Counts* mirror;
  const Residence* residences;  // If the table has tiers. A row with no frame has not changed.

  KEYROW_SHARED void operator()(std::size_t i) const {
    const std::size_t row = residences != nullptr ? residences[*slot].frame : *slot;
    values[i] = *slot != absent_slot ? values[(row * count.most) + i] : fallback[i];
    if (i != 0) return;
    mirror->epoch = map.counts->epoch = epoch.get();
    if (map.counts->default_slot == *slot) return;
    map.counts->default_slot = *slot;
    map.infos[absent_slot].freed_in = map.counts->epoch;
  }
};

struct FlagPresent {
  Count count;
  const Slot* slots;
  bool* present;

  KEYROW_SHARED void operator()(std::size_t i) const { present[i] = slots[i] >= first_slot; }
};

struct FlagAnyFreed {
  Count count;
  const SlotInfo* infos;
  const Slot* slots;
  Moment since;
  std::uint32_t* flag;

  KEYROW_SHARED void operator()(std::size_t i) const {
    if (was_freed_since(infos[slots[i]], since.get())) raise_flag(*flag);
  }
};

// The position of each segment's last entry.
struct ListLasts {
  Count count;
  const std::uint32_t* positions;
  const std::uint32_t* starts;
  std::uint32_t* lasts;

  KEYROW_SHARED void operator()(std::size_t i) const { lasts[i] = positions[starts[i + 1] - 1]; }
};

struct CopyKeys {
  Count count;
  const Key* from;
  Key* to;

  KEYROW_SHARED void operator()(std::size_t i) const { to[i] = from[i]; }
};

// Where each bag starts, and the last one ends. Kernels get this copy, so another thread cannot
// move an offset after it was checked.
struct TakeOffsets {
  Count count;
  const std::int64_t* offsets;  // If null, the bags have `length` keys each.
  std::size_t given;            // Of the offsets.
  std::int64_t length;
  std::int64_t keys;
  std::uint32_t* starts;
  std::uint32_t* bad;  // If set, it gets `reason` for offsets that check_offsets would refuse.
  std::uint32_t reason = 1;

  KEYROW_SHARED void operator()(std::size_t i) const {
    const auto at = static_cast<std::int64_t>(i);
    const std::int64_t start = offsets == nullptr ? at * length : i < given ? offsets[i] : keys;
    starts[i] = static_cast<std::uint32_t>(start);
    if (bad == nullptr) return;
    const bool follows = i == 0 ? start == 0 : offsets[i - 1] <= start && start <= keys;
    if (!follows || start < 0 || (i + 1 == count.most && start != keys)) raise_flag(*bad, reason);
  }
};

// The keys that each bag's mean counts.
struct MeasureBags {
  Count count;
  const std::uint32_t* starts;
  const Slot* slots;  // If set, padding is left out.
  std::uint32_t* lengths;

  KEYROW_SHARED void operator()(std::size_t bag) const {
    std::uint32_t length = starts[bag + 1] - starts[bag];
    for (std::uint32_t i = starts[bag]; slots != nullptr && i < starts[bag + 1]; ++i) {
      length -= static_cast<unsigned>(slots[i] == padding_slot);
    }
    lengths[bag] = length;
  }
};

// The bag of each key, counted from `first`.
struct NameBags {
  Count count;
  const std::uint32_t* starts;
  std::size_t bags;
  std::uint32_t first;
  std::uint32_t* names;

  KEYROW_SHARED void operator()(std::size_t i) const { range(i, i + 1); }

  // A thread that has a range of keys needs to search only once.
  KEYROW_SHARED void range(std::size_t i, std::size_t end) const {
    for (std::size_t bag = segment_of(i, starts, bags); i < end; ++bag) {
      const std::size_t last = starts[bag + 1] < end ? starts[bag + 1] : end;
      for (; i < last; ++i) names[i] = first + static_cast<std::uint32_t>(bag);
    }
  }
};

// A copy with zeros for padding, whose row of zeros would not cancel a weight that is not finite.
struct KeepWeights {
  Count count;
  const float* weights;  // If null, ones.
  const Slot* slots;
  float* kept;

  KEYROW_SHARED void operator()(std::size_t i) const {
    kept[i] = slots[i] == padding_slot ? 0 : weights != nullptr ? weights[i] : 1;
  }
};

// Copies terms to a longer list. Those of slots freed since `epoch` go to absent_slot.
struct AppendTerms {
  Count count;
  Terms from;
  Terms to;
  const SlotInfo* infos;  // If null, no slot was freed.
  Moment epoch;
  std::uint32_t first_source;
  std::uint64_t* dropped;

  KEYROW_SHARED void operator()(std::size_t i) const {
    const Slot slot = i < from.count.get() ? from.slots[i] : absent_slot;
    const bool lost =
        infos != nullptr && slot >= first_slot && was_freed_since(infos[slot], epoch.get());
    if (lost) add_shared(*dropped, 1);
    to.slots[i] = lost ? absent_slot : slot;
    to.sources[i] =
        first_source + (from.sources != nullptr ? from.sources[i] : static_cast<std::uint32_t>(i));
    if (to.weights != nullptr) to.weights[i] = from.weights != nullptr ? from.weights[i] : 1;
  }
};

// Clears the rows of an array from `used` on. An item is one float.
struct ClearUnused {
  Count count;
  Count used;
  std::size_t dim;
  float* rows;

  KEYROW_SHARED void operator()(std::size_t i) const {
    if (i >= used.get() * dim) rows[i] = 0;
  }
};

// A loop with address(i) tells a CPU what to fetch ahead.
using Loop =
    std::variant<Admit, Create, Repeat, Release, Recount, FlagExpired, Renumber, Relocate, Describe,
                 Mark, SkipChanged, FollowDefault, FlagPresent, FlagAnyFreed, ListLasts, CopyKeys,
                 TakeOffsets, MeasureBags, NameBags, KeepWeights, AppendTerms, CopyWords,
                 FindNothing, NameOwners, ListOwners, PackRequests, UnpackRequests, ForgetAbsent,
                 PlaceSlots, TakeSlots, ClearUnused, RefuseExcess, Blank, LimitNewKeys, Conclude,
                 SetStatus, BeginStep, ReadTallies, FindPublished, Locate, RankFrames, PlanTrade,
                 SwapRows, CloseTrade, HouseNew, NameFrames>;

}  // namespace keyrow
