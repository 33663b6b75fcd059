// Which keys there are, which row each has, and how each was used.
#pragma once

#include <vector>

#include "keyrow/rows.h"
#include "table/cpu/index.h"
#include "table/cpu/victims.h"
#include "table/store.h"

namespace keyrow::cpu {

// What each key of a batch adds to its counter. If empty, each adds 1.
using Occurrences = std::span<const std::uint32_t>;

// A table has one roster for its rows, and one for the keys that wait for admission.
//
// Changes come in two parts, so that a failed call changes nothing: an Arrival and make_room() take
// all the memory, and nothing after them throws.
class Roster {
 public:
  // Gives rows to the absent keys of a batch. Unless committed, it takes them back when it ends.
  class Arrival {
   public:
    // `rows` is what find() gave, with `absent` absent keys. Their rows are filled in.
    Arrival(Roster& roster, std::span<const Key> keys, std::span<Row> rows, std::size_t absent);
    Arrival(const Arrival&) = delete;
    Arrival& operator=(const Arrival&) = delete;
    ~Arrival();

    // The distinct new keys and their rows, of which the first `recycled()` had other keys before.
    [[nodiscard]] std::span<const Key> keys() const { return added_; }
    [[nodiscard]] std::span<const Row> rows() const { return {vacant_.data(), added_.size()}; }
    [[nodiscard]] std::size_t recycled() const { return recycled_; }
    [[nodiscard]] std::size_t end() const { return end_; }  // The roster's, after the commit.

    void commit() noexcept;

   private:
    Roster& roster_;
    Buffer<Row> vacant_;
    Buffer<Key> room_;
    std::span<const Key> added_;
    std::size_t recycled_ = 0;
    std::size_t end_;
    bool committed_ = false;
  };

  explicit Roster(const RosterSettings& settings);

  [[nodiscard]] std::size_t size() const { return index_.size(); }
  [[nodiscard]] std::size_t excess() const { return size() - std::min(size(), limit_); }
  [[nodiscard]] std::size_t nbytes() const;
  // Of each row so far, the free ones too.
  [[nodiscard]] std::span<RowInfo> infos() const {
    return {static_cast<RowInfo*>(infos_.data()), end_};
  }

  // Returns the number of absent keys.
  std::size_t find(std::span<const Key> keys, std::span<Row> rows) const {
    return index_.find(keys, rows);
  }
  [[nodiscard]] Buffer<Row> find(std::span<const Key> keys) const;

  // Notes a use of each row at `clock`, and counts it if there are `occurrences`. Rows known to be
  // `distinct` are quicker to share among threads.
  void use(std::span<const Row> rows, std::uint64_t clock, std::optional<Occurrences> occurrences,
           bool distinct = false) noexcept;
  // Whether each row would be admitted with these added to its counter. The rows may be an open
  // Arrival's.
  Buffer<bool> would_reach(std::span<const Row> rows, std::span<const std::uint32_t> added,
                           std::uint64_t admit_after);
  // Sets whichever of its arrays are given, and marks the rows changed.
  void describe(std::span<const Row> rows, const BasicUsage<View>& usage) noexcept;

  void make_room(std::size_t removals);
  // For so many removals, and then for evict() with so many rows spared.
  void make_room_to_evict(std::size_t spared, std::size_t removals = 0);
  // Skips repeats, and rows with no key. Returns the number removed.
  std::size_t remove(std::span<const Row> rows) noexcept;
  // `added` are the batch's new rows. Rows last used at `spared` stay.
  void evict(std::span<const Row> added, std::optional<std::uint64_t> spared) noexcept;
  // After ranks were set, or rows added, other than by a batch that ends with evict().
  void forget_ranks() noexcept { victims_.forget(); }

  // Each call that frees rows begins a new epoch.
  [[nodiscard]] std::uint64_t epoch() const { return epoch_; }

  // The keys of the chain's last file that have since been removed, even if they came back.
  [[nodiscard]] std::span<const Key> erased() const { return erased_; }
  void mark_saved() noexcept;
  void set_erased(std::vector<Key> keys) noexcept { erased_ = std::move(keys); }

 private:
  // Frees the rows of `free_` from `first` on, which are no longer live.
  void release(std::size_t first) noexcept;

  std::size_t limit_;
  Eviction eviction_;
  Index index_;
  Pages infos_;
  std::size_t end_ = first_row;
  std::vector<Row> free_;
  std::uint64_t epoch_ = 0;
  Victims victims_;
  Buffer<Row> spared_;
  std::vector<Key> erased_;
  std::size_t saved_ = 0;  // Live rows that the chain's last file has.
};

}  // namespace keyrow::cpu
