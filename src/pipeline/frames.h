// The loops that keep a tiered table's cache. A frame is the number of a row's place in the cache,
// and a record is a slot's values and state in the tier behind it.
#pragma once

#include <bit>

#include "pipeline/operands.h"
#include "table/shared.h"

namespace keyrow {

// The slots that belong to no key keep the frames of their own numbers.
using Frame = std::uint32_t;
inline constexpr Frame no_frame = 0;

// Where a slot's row is. One word a slot serves a hit, so it costs one more cache miss at most.
struct alignas(8) Residence {
  static constexpr std::uint32_t dirty = 1;   // The record is out of date.
  static constexpr std::uint32_t reused = 2;  // A lookup has found the row in the cache.
  static constexpr std::uint32_t one_tick = 4;

  Frame frame;
  std::uint32_t use;  // Those two flags, under the tick of the last call that needed the row.
};

struct CacheView {
  Residence* residences;  // By slot.
  Slot* owners;           // By frame. An empty one has absent_slot.
  std::uint32_t* filled;  // The frames after so many have never been used.
  std::uint32_t frames;   // Counted from first_slot.
  std::uint32_t now;      // This call's tick, as in Residence::use.
};

// Records in main memory: by slot in pages, or else one for each item of a list.
struct RecordsView {
  std::size_t bytes;  // Of each.
  std::byte* const* pages = nullptr;
  unsigned page_bits = 0;
  std::byte* listed = nullptr;

  [[nodiscard]] constexpr std::byte* at(Slot slot, std::size_t item) const {
    if (pages == nullptr) return listed + (item * bytes);
    return pages[slot >> page_bits] + ((slot & ((1U << page_bits) - 1)) * bytes);
  }
};

// Gives each slot its frame, and keeps that from being taken in this call.
struct Locate {
  static constexpr bool seldom_writes = true;

  Count count;
  CacheView cache;
  const Slot* slots;
  Frame* frames;
  std::uint32_t flags = 0;
  // Each of these may be null. They tell of the slots that have no frame.
  Slot* missing = nullptr;  // In place of the others it gets slots that belong to no key.
  std::uint32_t* any_missing = nullptr;
  std::uint64_t* tally = nullptr;

  [[nodiscard]] const void* address(std::size_t i) const { return cache.residences + slots[i]; }

  KEYROW_SHARED void operator()(std::size_t i) const {
    const Slot slot = slots[i];
    Residence& residence = cache.residences[slot];
    const Frame frame = frames[i] = residence.frame;
    if (missing != nullptr) missing[i] = frame == no_frame ? slot : absent_slot;
    if (frame != no_frame) [[likely]] {
      // Repeats of a slot all come to the same word. Threads would fight over a popular one's line.
      const std::uint32_t before = read_shared(residence.use);
      const std::uint32_t use = cache.now | flags | (before % Residence::one_tick);
      if (use != before) raise_flag(residence.use, use);
    } else if (slot < first_slot) {
      frames[i] = slot;
    } else {
      if (any_missing != nullptr) raise_flag(*any_missing);
      if (tally != nullptr) add_shared(*tally, 1);
    }
  }
};

// Ranks a window of the frames for a Group: first the empty ones, then by doublings of their age. A
// row that was looked up only once ages four times as fast.
struct RankFrames {
  static constexpr Slot spared = ascending_slots - 1;

  Count count;
  CacheView cache;
  std::size_t start;
  Frame* frames;
  Slot* ranks;

  KEYROW_SHARED void operator()(std::size_t i) const {
    const std::size_t at = start + i < cache.frames ? start + i : start + i - cache.frames;
    const Slot owner = cache.owners[frames[i] = first_slot + static_cast<Frame>(at)];
    if (owner == absent_slot) {
      ranks[i] = at < *cache.filled ? first_slot : spared;
      return;
    }
    const std::uint32_t use = cache.residences[owner].use;
    const std::uint32_t age =
        (cache.now - (use - (use % Residence::one_tick))) / Residence::one_tick;
    const auto doublings =
        static_cast<Slot>(32 - std::countl_zero(age) + ((use & Residence::reused) != 0 ? 0 : 2));
    ranks[i] = age == 0                          ? spared
               : doublings < spared - first_slot ? spared - doublings
                                                 : first_slot + 1;
  }
};

// The frames that change hands in one call. Rows that are missing come first, and then the frames
// that are emptied for new keys.
struct Trade {
  std::uint32_t* total;
  Frame* frames;
  Slot* leaving;   // The frame's owner if its row must be written back, and else absent_slot.
  Slot* arriving;  // Or absent_slot.
};

// Plans a trade, and changes nothing. Frames that were never used go first.
struct PlanTrade {
  Count count;  // A bound on the sum of the next two.
  Count missing;
  Count emptied;
  CacheView cache;
  const Slot* wanted;
  const Frame* ranked;
  Trade trade;
  unsigned lane_bits;
  std::uint32_t* lanes;  // It gets the count of the SwapRows.

  KEYROW_SHARED void operator()(std::size_t i) const {
    const auto total = static_cast<std::uint32_t>(missing.get() + emptied.get());
    if (i == 0) {
      *trade.total = total;
      *lanes = total << lane_bits;
    }
    if (i >= total) return;
    const std::size_t unused = cache.frames - *cache.filled;
    const Frame frame = trade.frames[i] =
        i < unused ? first_slot + *cache.filled + static_cast<Frame>(i) : ranked[i - unused];
    const Slot owner = cache.owners[frame];
    trade.leaving[i] = (cache.residences[owner].use & Residence::dirty) != 0 ? owner : absent_slot;
    trade.arriving[i] = i < missing.get() ? wanted[i] : absent_slot;
  }
};

// Moves a trade's rows out of their frames and into them, bit for bit. An item is one of the lanes
// that share a row. Each does both, so a GPU's bus is busy in both directions.
struct SwapRows {
  struct Array {
    std::byte* rows;
    std::uint32_t row_bytes;
    std::uint32_t offset;  // In a record, and a multiple of 16.
  };

  Count count;
  unsigned lane_bits;
  Array arrays[2];
  RecordsView records;
  Trade trade;  // Either list of slots may be null.

  KEYROW_SHARED void operator()(std::size_t i) const {
    const std::size_t item = i >> lane_bits;
    const auto lane = static_cast<unsigned>(i - (item << lane_bits));
    const auto record_of = [&](const Slot* slots) {
      return slots != nullptr && slots[item] != absent_slot ? records.at(slots[item], item)
                                                            : nullptr;
    };
    std::byte* const out = record_of(trade.leaving);
    const std::byte* const in = record_of(trade.arriving);
    if (out == nullptr && in == nullptr) return;
    const std::size_t frame = trade.frames[item];
    KEYROW_UNROLLED
    for (const Array& array : arrays) {
      if (array.row_bytes % sizeof(Widest) == 0) {
        swap<Widest>(array, frame, lane, out, in);
      } else {
        swap<std::uint16_t>(array, frame, lane, out, in);
      }
    }
  }

  struct alignas(16) Widest {
    std::uint32_t words[4];
  };

  template <class Piece>
  KEYROW_SHARED void swap(const Array& array, std::size_t frame, unsigned lane, std::byte* out,
                          const std::byte* in) const {
    auto* const row = reinterpret_cast<Piece*>(array.rows + (frame * array.row_bytes));
    for (unsigned at = lane; at < array.row_bytes / sizeof(Piece); at += 1U << lane_bits) {
      if (out != nullptr) reinterpret_cast<Piece*>(out + array.offset)[at] = row[at];
      if (in != nullptr) row[at] = reinterpret_cast<const Piece*>(in + array.offset)[at];
    }
  }
};

// Gives a trade's frames to their new owners.
struct CloseTrade {
  Count count;
  CacheView cache;
  Trade trade;
  std::uint32_t flags;

  KEYROW_SHARED void operator()(std::size_t i) const {
    if (i == 0) {
      const std::size_t filled = *cache.filled + count.get();
      *cache.filled = filled < cache.frames ? static_cast<std::uint32_t>(filled) : cache.frames;
    }
    const Frame frame = trade.frames[i];
    const Slot slot = trade.arriving[i];
    if (cache.owners[frame] != absent_slot) cache.residences[cache.owners[frame]] = {};
    cache.owners[frame] = slot;
    if (slot != absent_slot) cache.residences[slot] = {frame, cache.now | flags};
  }
};

// Gives the slots of new keys the frames that were emptied for them. A slot that had another key
// before may still have a frame, and keeps that.
struct HouseNew {
  Count count;
  CacheView cache;
  const Slot* slots;
  const Frame* traded;
  Count missing;
  Frame* frames;

  [[nodiscard]] const void* address(std::size_t i) const { return cache.residences + slots[i]; }

  KEYROW_SHARED void operator()(std::size_t i) const {
    Residence& residence = cache.residences[slots[i]];
    const Frame frame = residence.frame != no_frame ? residence.frame : traded[missing.get() + i];
    cache.owners[frames[i] = frame] = slots[i];
    residence = {frame, cache.now | Residence::dirty};
  }
};

// A step finds the key that seeds a row's rounding under the row's own number.
struct NameFrames {
  Count count;
  const Slot* slots;
  const Frame* frames;
  const SlotInfo* by_slot;
  SlotInfo* by_frame;

  [[nodiscard]] const void* address(std::size_t i) const { return by_slot + slots[i]; }

  KEYROW_SHARED void operator()(std::size_t i) const {
    by_frame[frames[i]].key = by_slot[slots[i]].key;
  }
};

}  // namespace keyrow
