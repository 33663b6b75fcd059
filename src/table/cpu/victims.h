// Chooses the rows to evict.
#pragma once

#include <array>
#include <optional>
#include <span>

#include "keyrow/buffer.h"
#include "table/policy.h"

namespace keyrow::cpu {

// Gives exactly the rows of the lowest rank, so its own state never shows in a result and need not
// be saved.
//
// One scan of the table queues about 3/8 of its rows, which lasts for about as many evictions. The
// queue is sorted only as far as the next batch needs, as in an incremental quicksort. A use only
// raises a rank, so lookups need not tell the queue: it finds out when the row comes up.
class Victims {
 public:
  explicit Victims(Eviction policy) : policy_(policy) {}

  [[nodiscard]] std::size_t nbytes() const { return entries_.size() * sizeof(Entry); }

  // The only call that allocates. It must come before take().
  void reserve(std::size_t limit);

  // After a rank fell, or rows came without add().
  void forget() noexcept;

  void add(std::span<const RowInfo> infos, std::span<const Row> rows) noexcept;

  // Fills `victims` and clears their `live` bits. Rows last used at `spared` are passed over, and
  // `scratch` must have room for all of those.
  void take(std::span<RowInfo> infos, std::optional<std::uint64_t> spared, std::span<Row> victims,
            std::span<Row> scratch) noexcept;

 private:
  struct Entry {
    Rank rank;  // At most the row's rank now.
    Row row;
    std::uint32_t freed_in;  // If the row's differs, it has since lost this key.
  };

  // The entries from `position` on rank below `bound`, and those before it do not.
  struct Cut {
    std::size_t position;
    Rank bound;
  };

  [[nodiscard]] Entry entry_of(std::span<const RowInfo> infos, Row row) const;
  std::size_t refill(std::span<const RowInfo> infos, std::optional<std::uint64_t> spared,
                     std::span<Row> passed_over);
  void push(const Entry& entry);
  void shed_if_full();
  Cut split(std::size_t begin);

  Eviction policy_;
  Buffer<Entry> entries_;  // The lowest ranks are at the end.
  std::size_t size_ = 0;
  std::array<Cut, 64> cuts_{};
  std::size_t depth_ = 0;
  std::optional<Rank> bound_;  // Each live row below this has an entry.
  std::uint64_t draws_ = 0;
};

}  // namespace keyrow::cpu
