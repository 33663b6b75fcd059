// Which keys there are, which row each has, and how each was used, on a GPU.
#pragma once

#include <optional>

#include "table/cuda/census.h"
#include "table/cuda/grouping.h"
#include "table/cuda/growth.h"
#include "table/cuda/kernels/index.h"
#include "table/cuda/kernels/victims.h"
#include "table/store.h"

namespace keyrow::cuda {

// The memory that one insert of `count` keys works in.
struct Arrival {
  Arrival(Call& call, std::size_t count);

  // Leaves each new key's claim in the roster's slots, and counts those keys.
  Inserting claim(Call& call, const RosterView& roster, const Key* keys, const bool* wanted,
                  Row* rows) const;

  Array<std::size_t> places;
  Array<std::uint32_t> firsts;
  Ranks ranks;
  Array<Row> added;  // The rows of the new keys, of which there are ranks.total().
};

// Has the call's confirm() check that the distinct keys fit in such a table.
void check_fits(Call& call, const TableOptions& options, const Key* keys, std::size_t count);

// A table has one roster for its rows, and one for the keys that wait for admission.
//
// Changes come in two parts, so that a failed call changes nothing: the first takes all the memory.
// A call that changed a roster ends with close().
class Roster {
 public:
  Roster(Call& call, const RosterSettings& settings);

  [[nodiscard]] RosterView view() const;
  [[nodiscard]] RowInfo* infos() const { return infos_.data(); }
  [[nodiscard]] std::size_t nbytes() const;
  [[nodiscard]] const Counts& bounds() const { return census_.bounds(); }
  // Waits for the calls that changed it.
  [[nodiscard]] std::size_t size(Call& call) const { return census_.wait(call).size; }
  [[nodiscard]] Listing list(Call& call) const;
  // Each call that may free rows begins a new epoch.
  [[nodiscard]] std::uint64_t epoch() const { return epoch_; }
  std::uint64_t begin_epoch() { return ++epoch_; }

  void find(Call& call, const Key* keys, std::size_t count, Row* rows) const;

  // Makes room for `count` new keys, and returns the rows that arrays beside it need. They have
  // `beside` now. It waits for the true counts only before something would grow.
  Room reserve(Call& call, std::size_t count, std::size_t beside = max_table_rows + first_row);
  void insert(Call& call, const Arrival& arrival, const Key* keys, const bool* wanted, Row* rows);

  // To remove up to `count` rows, after `arriving` keys have come.
  Grouping room_to_remove(Call& call, std::size_t count, std::size_t arriving = 0);
  // Skips repeats, and rows with no key. The grouping then counts the others.
  void remove(Call& call, const Grouping& room, Row* rows);

  struct Victims {
    Array<Selection> selection;
    Array<Row> rows;
    Grouping removal;
  };
  // Nothing if the roster cannot pass its limit.
  std::optional<Victims> room_to_evict(Call& call, std::size_t arriving);
  // With `spares`, rows last used at `clock` stay.
  void evict(Call& call, const std::optional<Victims>& room, std::uint64_t clock, bool spares);
  Victims list_expired(Call& call, std::uint64_t clock, std::uint64_t calls);

  void mark_saved(Call& call);
  void set_erased(Call& call, std::span<const Key> keys);
  void close(Call& call) { census_.send(call); }

 private:
  [[nodiscard]] std::size_t end_after(std::size_t arriving) const;
  [[nodiscard]] bool is_crowded(std::size_t arriving) const;
  void reindex(Call& call, std::size_t keys);
  Victims room_for_victims(Call& call, std::size_t count, std::size_t arriving);

  RosterSettings settings_;
  std::size_t limit_;
  std::uint64_t salt_;
  mutable Census census_;  // The call's turn on the GPU guards it.
  Array<Word> slots_;
  Array<RowInfo> infos_;
  Array<Row> free_;
  Array<Key> erased_;
  std::size_t saved_ = 0;  // The keys of the chain's last file.
  std::uint64_t epoch_ = 0;
};

}  // namespace keyrow::cuda
