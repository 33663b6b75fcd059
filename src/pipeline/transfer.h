// Moves a table's contents between its device and main memory. Threads may share the calls that
// take a const store, and fill().
#pragma once

#include "pipeline/store.h"

namespace keyrow::pipeline {

// Which live slots: all, those not marked exported, or those changed since they were published.
enum class Only : std::uint8_t { live, fresh, unpublished };

// A map's keys, in main memory.
struct Listing {
  std::span<const SlotInfo> infos;  // Of each slot so far, the free ones too.
  std::span<const Key> erased;      // As in SlotMap, of one chain.
  std::size_t size;
  Buffer<SlotInfo> own_infos = {};
  Buffer<Key> own_erased = {};

  // In order.
  [[nodiscard]] Buffer<Slot> slots(Only only = Only::live) const;
  [[nodiscard]] Buffer<Key> keys(std::span<const Slot> slots) const;
  [[nodiscard]] BasicUsage<Buffer> usage(std::span<const Slot> slots) const;
  [[nodiscard]] std::vector<Key> keys_of_last_file(Chain chain) const;
};

// A listing that leaves a GPU's records there, and brings them over a few at a time. The
// map may grow meanwhile.
class Records {
 public:
  Records(const Store& store, const SlotMap& map, Chain chain = checkpoints);

  [[nodiscard]] std::size_t size() const { return listing_.size; }
  [[nodiscard]] std::size_t end() const { return listing_.infos.size(); }
  // Until the map next changes.
  [[nodiscard]] std::span<const Key> erased() const { return listing_.erased; }

  // Up to `count` slots from `first` on, numbered from 0.
  [[nodiscard]] Listing window(std::size_t first, std::size_t count) const;
  [[nodiscard]] Listing whole() &&;

  // These slots' records, of a store that is no replica.
  [[nodiscard]] Buffer<SlotInfo> at(std::span<const Slot> slots) const;

 private:
  const Store& store_;
  const SlotMap* map_ = nullptr;  // If null, the listing has its own records.
  Listing listing_;
};

inline Listing list(const Store& store, const SlotMap& map, Chain chain = checkpoints) {
  return Records(store, map, chain).whole();
}

// Fills those of `out` that are not null. Quantised rows come out as float32, or as they are.
void gather(const Store& store, std::span<const Slot> slots, const Arrays& out);

// The bytes of some rows, in each of a store's arrays.
template <class Byte>
using Packed = std::array<std::span<Byte>, 2>;

// `room` as the store would lay rows out in it. An empty array gives null.
Arrays as_stored(const Store& store, const Packed<std::byte>& room);

// The rows of ascending `slots` as they are stored, in `scratch` unless they lie so already. An
// array with no scratch is left out.
Packed<const std::byte> packed(const Store& store, std::span<const Slot> slots,
                               const Packed<std::byte>& scratch);

// For a store with no tiers. Has `write` make the bytes of `to` from `offset` on, counted from the
// first slot: as many as `scratch` has, in it or in place.
using Write = std::function<void(std::span<std::byte>)>;
void fill(const Store& store, Target to, std::size_t offset, std::span<std::byte> scratch,
          const Write& write);

// Neither takes memory on a CPU, so a call can end with one.
void mark_exported(Store& store, std::span<const Slot> slots);
void mark_saved(Store& store, Chain chain = checkpoints);

// Makes `store`, fresh from load(), the next in the chains of `old`. Keys that both have keep their
// state.
void succeed(Store& store, const Store& old);

// As Table::reinitialize.
void redraw(Store& store, const Initializer& init, std::uint64_t seed);

}  // namespace keyrow::pipeline
