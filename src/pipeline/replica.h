// One state of a published table: a file, and the changes of its deltas so far.
#pragma once

#include "pipeline/published.h"
#include "pipeline/transfer.h"

namespace keyrow {

// A published file in main memory.
struct PublishedFile {
  std::size_t dim;
  TableOptions options;  // With the device that is to serve it.
  PublishedIndex index;
  std::span<const std::byte> rows;  // Of each slot.
  // Maps the rows again, with so many bytes of zeros to write from `room_start` on. It keeps the
  // arrays above alive.
  std::function<Block(std::size_t room)> map;
  std::size_t room_start;
};

// A state never changes, so readers need no lock. A delta gives a new one, whose rows go into the
// slots that no living state uses. They follow the file's in one array, so kernels know no deltas.
class Replica {
 public:
  // It is handed some of a delta's rows, as they are stored, and the number of the first.
  using Place = std::function<void(std::size_t first, std::span<const std::byte> rows)>;

  static std::shared_ptr<const Replica> open(PublishedFile file);
  // The keys are erased first. read(place) must place a row for each of `keys`, or throw.
  [[nodiscard]] std::shared_ptr<const Replica> after(
      std::span<const Key> erased, std::span<const Key> keys,
      const std::function<void(const Place&)>& read) const;

  // Makes a store that has no keys of its own read this state.
  static void install(std::shared_ptr<const Replica> replica, Store& store) noexcept;

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] std::size_t nbytes() const;
  [[nodiscard]] pipeline::Listing list() const;

 private:
  struct Family;

  void take_changes(const Replica& before, std::size_t arriving);
  Change& claim_cell(Key key, std::uint64_t hash);
  void change(Key key, Slot slot);
  void change_all(std::span<const Key> keys, const Slot* slots);
  [[nodiscard]] Buffer<Slot> vacant_slots(std::size_t count) const;
  void make_room(const Replica& before);
  void place_index();

  std::shared_ptr<Family> family_;
  PublishedIndex index_{};  // In main memory.
  Buffer<Change> changes_;
  Buffer<std::uint8_t> filter_;
  std::size_t changed_ = 0;  // The cells in use.
  std::size_t size_ = 0;
  std::size_t end_ = 0;  // Of the slots.
  Block rows_;
  Block placed_index_;  // On the device, and if that is a GPU with the changes after it.
};

}  // namespace keyrow
