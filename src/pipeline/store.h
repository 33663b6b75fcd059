// A table's contents, on any device: its keys, their rows and the optimizer's state.
#pragma once

#include "pipeline/cache.h"

namespace keyrow {

class Replica;
class Snapshot;

// The last file of a table's chain of published ones.
struct Publication {
  Link link;
  Dtype dtype;
};

// The values and the state of some rows.
using Arrays = std::array<Target, 2>;

// Those of a table with these options, with no memory yet.
std::array<RowArray, 2> arrays_for(std::size_t dim, const TableOptions& options);

// State of zeros, and for a tiered table records that have it.
struct FreshState {
  RowArray array = {};
  std::unique_ptr<Backing> backing = nullptr;
};

// It is only data. The phases of the pipeline change it, under the caller's lock.
struct Store {
  Store(Queue& queue, std::size_t width, TableOptions settings);
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;
  ~Store() = default;

  [[nodiscard]] Target values() const { return arrays[0].rows(); }
  [[nodiscard]] Target state() const { return arrays[1].rows(); }
  // Those that grow with the cache.
  std::array<RowArray*, 4> arrays_by_frame() {
    return {arrays.data(), &arrays[1], &cache->owners, &cache->names};
  }
  [[nodiscard]] std::size_t size() const;
  [[nodiscard]] std::size_t nbytes() const;

  // These two wait for the device, and then report its faults.
  [[nodiscard]] Status status() const;
  // With the learning rate that the device last read.
  [[nodiscard]] TableOptions latest_options() const;
  // Throws for the first kind of fault that the device has found since it was last reported.
  void report_faults() const;

  [[nodiscard]] StatusView status_view() const {
    return {status_.as<Status>(), mirror_.as<Status>(), keys.view().counts,
            options.eviction == Eviction::lfu ? options.max_rows.value_or(0) : 0};
  }
  [[nodiscard]] std::uint64_t* tallies() const { return tallies_.as<std::uint64_t>(); }
  void tally_with(const Store& other) { tallies_ = other.tallies_; }

  // Begins each call that may change the store or be captured, once for each queue. `owner` owns
  // the store, and `batch` is the call's number of keys.
  void attend(Queue& queue, const std::shared_ptr<TableCore>& owner = nullptr,
              std::size_t batch = 0);

  // Throws if a CUDA graph uses the store.
  void check_not_held(const char* change) const;

  // State for these options, which replace_state() puts in use. No fetch may come between the two.
  // If set, `edit` is as in Rewrite.
  [[nodiscard]] FreshState make_state(
      Queue& queue, const TableOptions& settings,
      const std::function<void(std::span<const Slot>, const Arrays&)>& edit = nullptr) const;
  void replace_state(FreshState& fresh) noexcept;

  const std::size_t dim;
  TableOptions options;
  std::array<RowArray, 2> arrays;  // State lies apart from the values, so lookups never load it.
  std::unique_ptr<Cache> cache;    // If set, those have a row for each frame, and not each slot.
  SlotMap keys;
  SlotMap waiting;  // Its slots have no rows, but only counters.
  RowArray default_row;
  std::uint64_t version = 0;  // Changes when a row that keeps its key gets other values.
  bool state_is_zero = true;  // Spares a table that is never trained from touching that memory.
  bool lr_is_on_device = false;
  std::shared_ptr<Snapshot> snapshot;  // Of a save that is under way.
  std::optional<Publication> publication;
  std::shared_ptr<const Replica> replica;  // If set, it has the keys and the values.

 private:
  Block status_;
  Block mirror_;
  Block tallies_;
  mutable std::array<std::uint64_t, fault_count>
      reported_{};  // Only a GPU has any, and its calls take turns.
};

// On the device that the options name.
std::unique_ptr<Store> make_store(std::size_t dim, const TableOptions& options);

}  // namespace keyrow
