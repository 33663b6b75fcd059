// Moves a table's contents between its device and main memory. Threads may share the calls that
// take a const store, and fill().
#pragma once

#include "pipeline/store.h"

namespace keyrow::pipeline {

// A map's keys, in main memory.
struct Listing {
  std::span<const SlotInfo> infos;  // Of each slot so far, the free ones too.
  std::span<const Key> erased;      // As in SlotMap.
  std::size_t size;
  Buffer<SlotInfo> own_infos = {};
  Buffer<Key> own_erased = {};

  // The live slots in order; with `fresh`, those not marked exported.
  [[nodiscard]] Buffer<Slot> slots(bool fresh = false) const;
  [[nodiscard]] Buffer<Key> keys(std::span<const Slot> slots) const;
  [[nodiscard]] BasicUsage<Buffer> usage(std::span<const Slot> slots) const;
  [[nodiscard]] std::vector<Key> keys_of_last_file() const;
};

Listing list(const Store& store, const SlotMap& map);

// `from` is the store's values or state.
void gather(const Store& store, Source from, std::span<const Slot> slots, Target out);

// The rows of ascending `slots` as they are stored, in `scratch` unless they lie so already.
std::span<const std::byte> packed(const Store& store, Source from, std::span<const Slot> slots,
                                  std::span<std::byte> scratch);

// Has `write` make the bytes of `to` from `offset` on, counted from the first slot: as many as
// `scratch` has, in it or in place.
using Write = std::function<void(std::span<std::byte>)>;
void fill(const Store& store, Target to, std::size_t offset, std::span<std::byte> scratch,
          const Write& write);

// Neither takes memory on a CPU, so a call can end with one.
void mark_exported(Store& store, std::span<const Slot> slots);
void mark_saved(Store& store);

// Makes `store`, fresh from load(), the next in the chain of `old`. Keys that both have keep their
// state.
void succeed(Store& store, const Store& old);

// As Table::reinitialize.
void redraw(Store& store, const Initializer& init, std::uint64_t seed);

}  // namespace keyrow::pipeline
