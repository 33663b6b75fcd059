// Which keys there are, which slot each has, and how each was used.
#pragma once

#include "pipeline/queue.h"

namespace keyrow {

// An array with a row for each slot.
struct RowArray {
  std::size_t width;
  Dtype dtype;
  Block block = {};

  [[nodiscard]] std::size_t row_bytes() const { return width * size_of(dtype); }
  [[nodiscard]] Target rows() const { return {block.data, width, dtype}; }
};

// A table has one map for its rows, and one for the keys that wait for admission.
class SlotMap {
 public:
  struct Settings {
    std::size_t capacity = 0;
    std::optional<std::size_t> limit;
    std::optional<Key> padding_key;
  };

  // `arrays` grow with the map.
  SlotMap(Queue& queue, const Settings& settings, std::span<RowArray> arrays = {});

  [[nodiscard]] const Settings& settings() const { return settings_; }
  [[nodiscard]] Index* index() const { return index_.get(); }
  [[nodiscard]] Selector* selector() const { return selector_.get(); }
  [[nodiscard]] SlotInfo* infos() const { return infos_.block.as<SlotInfo>(); }
  [[nodiscard]] MapView view() const { return {infos(), free_.as<Slot>(), counts_.as<Counts>()}; }
  [[nodiscard]] Recount recount() const { return {counts_.as<Counts>(), mirror_.as<Counts>()}; }
  [[nodiscard]] Find find(const Key* keys, Count count, Slot* slots) const {
    return {count, index(), infos(), keys, slots, nullptr, published_};
  }
  // The slots that the arrays have room for.
  [[nodiscard]] std::size_t capacity() const { return capacity_; }
  // Without `arrays`, and with only the first `slots`.
  [[nodiscard]] std::size_t nbytes(std::size_t slots) const;

  // The counts once all that was submitted has run. This waits for the device,
  [[nodiscard]] Counts counts(const Queue& queue) const;
  // and this gives upper bounds instead. Its end() is one, but not its `vacant`.
  [[nodiscard]] Counts bounds(const Queue& queue) const;

  // Makes room for so many keys to come and go, and for the eviction that follows. Returns a bound
  // on the victims. It may submit, so it comes before a call's first change is recorded.
  std::size_t reserve(Queue& queue, std::size_t arriving, std::size_t leaving = 0,
                      bool evicts = true);
  // Keeps that room for good.
  void keep_room_for(std::size_t keys) { settings_.capacity = std::max(settings_.capacity, keys); }

  // Whether most slots are free, and the arrays may move.
  [[nodiscard]] bool is_sparse(const Queue& queue) const;
  // Moves the keys of such a map into smaller arrays, in their order. See compaction.cpp.
  void compact(Queue& queue);
  // Returns slots that were found in this epoch as they are numbered now, after launches of its
  // own.
  Slot* relocated(Queue& queue, Slot* slots, Count count, std::uint64_t epoch,
                  std::uint64_t* dropped) const;
  // No slot that a probe may hold is this high.
  [[nodiscard]] std::size_t slot_bound() const { return std::max(capacity_, earlier_capacity_); }

  // Each call that may free slots begins a new epoch.
  [[nodiscard]] std::uint64_t epoch() const { return epoch_; }
  [[nodiscard]] Moment epoch_as_moment(const Queue& queue, std::uint64_t epoch) const;
  Moment begin_epoch(const Queue& queue);

  // While a CUDA graph holds the map, its arrays can neither move nor grow. So before the first one
  // does, this makes room for calls of `batch` keys: up to the limit, if the map has one.
  void prepare_for_graph(Queue& queue, std::size_t batch);
  void hold(std::weak_ptr<void> graph);
  [[nodiscard]] bool is_held() const;
  // Throws if it is.
  void check_not_held(const Queue& queue, const char* change) const;
  // Learns what replays have done since the last call.
  void catch_up(const Queue& queue);

  // The keys of a chain's last file that have since been removed, even if they came back. Null if
  // there can be none.
  [[nodiscard]] Key* erased(Chain chain) const { return erased_[chain].as<Key>(); }
  void set_erased(Queue& queue, Chain chain, std::span<const Key> keys);
  // In these two, the slots below `first` have their marks already.
  void mark_saved(Queue& queue, Chain chain, std::size_t first = 0);
  // Makes the snapshot's moment that of the last checkpoint.
  void adopt_snapshot(Queue& queue, std::size_t first = 0);
  // Stops listing the keys that the last checkpoint has lost. For a CPU.
  void forget_checkpoint(Queue& queue);
  void forget_snapshot() noexcept;

  // Has a map that stays empty find the keys of `index`, whose slots end at `end`.
  void stand_for(const PublishedIndex* index, std::size_t end) {
    published_ = index;
    capacity_ = end;
  }

 private:
  struct Compaction {
    std::uint64_t epoch;
    Block new_of_old;
  };

  void grow(Queue& queue, std::size_t needed, std::size_t most);

  Settings settings_;
  std::span<RowArray> arrays_;
  std::unique_ptr<Index> index_;
  std::unique_ptr<Selector> selector_;
  RowArray infos_{sizeof(SlotInfo) / sizeof(float), Dtype::float32};
  std::size_t capacity_ = 0;
  Block free_;
  std::array<Block, chain_count> erased_;
  Block counts_;
  Block mirror_;  // Of the counts, in main memory. It is right once the device has passed `fence_`.
  Fence fence_;
  Counts bounds_{};                               // What the host knows until then.
  std::array<std::size_t, chain_count> saved_{};  // The keys of each chain's last file.
  const PublishedIndex* published_ = nullptr;
  std::uint64_t epoch_ = 0;
  std::vector<Compaction> compactions_;
  std::uint64_t forgotten_epoch_ = 0;  // Of the latest that is no longer among those.
  std::size_t earlier_capacity_ = 0;
  std::size_t longest_batch_ = 0;
  std::vector<std::weak_ptr<void>> graphs_;
};

}  // namespace keyrow
