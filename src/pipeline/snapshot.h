// One moment of a store, for a save to read while other threads train on.
//
// Nothing is copied up front. A call that is about to change rows first has the snapshot preserve
// them, unless the save has passed them already.
//
// The marks of all slots change at the start and at the end. On a CPU that would hold the others up
// for long, so it goes a stretch of slots at a time, and the lock may be let go in between.
#pragma once

#include <atomic>
#include <mutex>

#include "pipeline/transfer.h"
#include "rows/row_log.h"

namespace keyrow {

class Snapshot {
 public:
  // All of these need the table's lock as a writer. Preserved rows may go to a file in `folder`.
  Snapshot(Store& store, std::filesystem::path folder);
  // Call it until it returns true. The snapshot is of that moment.
  bool take();
  // The slots are on the device. It submits, so it comes before a call's first change is recorded.
  void preserve(Queue& queue, const Slot* slots, Count count);
  // The same for the slots that so many new keys would get.
  void preserve_vacant(Queue& queue, std::size_t arriving);
  void preserve_all();
  // Once it returns true, this moment is that of the store's last checkpoint. Until then the store
  // has none.
  bool adopt();

  // These two need the lock as a reader, and threads may share them.
  void read_infos(std::size_t first, std::span<SlotInfo> out) const;
  // Of ascending slots that were live, as they are stored. It calls `unlock` as soon as it can.
  void read_rows(std::span<const Slot> slots, const pipeline::Packed<std::byte>& out,
                 const std::function<void()>& unlock) const;

  // No slot below this will be read again. It needs no lock.
  void release(std::size_t below);

  [[nodiscard]] std::size_t size() const { return records_.value().size(); }
  [[nodiscard]] std::size_t end() const { return records_.value().end(); }

  Status status{};
  TableOptions options;
  Buffer<Key> erased;
  pipeline::Listing waiting{};  // These have no rows, so they are simply copied.

 private:
  struct Preserved {
    SlotInfo info;
    Slot slot;
    std::size_t number;  // In the log.
  };

  [[nodiscard]] bool is_needed() const;
  bool mark_stretch(Queue& queue, Mark::What what);
  void keep(std::span<const Slot> slots);
  // Of the slots from `first` up to `last`, and of some near them.
  void each_preserved(std::size_t first, std::size_t last, const auto& visit) const;

  Store& store_;
  std::filesystem::path folder_;
  int process_;                               // A forked child has the snapshot, but no save.
  std::optional<pipeline::Records> records_;  // Set once it is taken.
  std::size_t marked_ = 0;                    // The slots that a pass over the marks has done,
  std::vector<Slot> stale_;                   // and those of them that have changed since.
  std::array<std::size_t, 2> row_bytes_{};
  std::vector<bool> seen_;  // By slot, from the first change on.
  bool has_all_ = false;
  std::atomic<std::size_t> released_ = first_slot;
  std::optional<RowLog> log_;
  mutable std::mutex mutex_;                       // For `preserved_`,
  std::vector<std::vector<Preserved>> preserved_;  // which has a list for each run of slots.
};

}  // namespace keyrow
