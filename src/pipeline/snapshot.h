// One moment of a store, for a save to read while other threads train on.
//
// Nothing is copied up front. A call that is about to change rows first has the snapshot preserve
// them, unless the save has passed them already.
#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "pipeline/transfer.h"

namespace keyrow {

class Snapshot {
 public:
  // All of these need the table's lock as a writer.
  explicit Snapshot(Store& store);
  // The slots are on the device. It submits, so it comes before a call's first change is recorded.
  void preserve(Queue& queue, const Slot* slots, Count count);
  // The same for the slots that so many new keys would get.
  void preserve_vacant(Queue& queue, std::size_t arriving);
  void preserve_all();
  // Makes this moment that of the store's last checkpoint.
  void adopt() const;

  // These need the lock as a reader, and threads may share them.
  void read_infos(std::size_t first, std::span<SlotInfo> out) const;
  // Of ascending slots that were live, as they are stored.
  void read_rows(std::span<const Slot> slots, const pipeline::Packed<std::byte>& out) const;

  // No slot below this will be read again. It needs no lock.
  void release(std::size_t below);

  [[nodiscard]] std::size_t size() const { return records_.size(); }
  [[nodiscard]] std::size_t end() const { return records_.end(); }

  Status status;
  TableOptions options;
  Buffer<Key> erased;
  pipeline::Listing waiting;  // These have no rows, so they are simply copied.

 private:
  struct Preserved {
    SlotInfo info;
    std::vector<std::byte> rows;  // Of both arrays.
  };

  [[nodiscard]] bool is_needed() const;
  void keep(std::span<const Slot> slots);

  Store& store_;
  int process_;  // A forked child has the snapshot, but no save.
  pipeline::Records records_;
  std::array<std::size_t, 2> row_bytes_;
  std::vector<bool> seen_;  // By slot, from the first change on.
  bool has_all_ = false;
  std::atomic<std::size_t> released_ = first_slot;
  mutable std::mutex mutex_;  // For `preserved_`.
  std::map<Slot, Preserved> preserved_;
};

}  // namespace keyrow
