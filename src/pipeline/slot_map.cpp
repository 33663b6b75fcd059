#include "pipeline/slot_map.h"

#include <thread>

#include "runtime/error.h"
#include "table/checks.h"

namespace keyrow {

SlotMap::SlotMap(Queue& queue, const Settings& settings, std::span<RowArray> arrays)
    : settings_(settings),
      arrays_(arrays),
      index_(queue.make_index(settings.padding_key)),
      selector_(queue.make_selector()),
      mirror_(queue.allocate_mirror(sizeof(Counts))) {
  *mirror_.as<Counts>() = {};
  queue.grow(counts_, sizeof(Counts), sizeof(Counts));
  grow(queue, first_slot + settings.capacity, first_slot + settings.capacity);
  index_->make_room(queue, view(), {}, settings.capacity);
}

std::size_t SlotMap::nbytes(std::size_t slots) const {
  std::size_t relocations = 0;
  for (const Compaction& each : compactions_) relocations += each.new_of_old.size;
  return relocations + index_->nbytes() + selector_->nbytes() + (slots * sizeof(SlotInfo)) +
         free_.size + erased_[checkpoints].size + erased_[publications].size;
}

Counts SlotMap::counts(const Queue& queue) const {
  queue.wait_for_all();
  return *mirror_.as<Counts>();
}

Counts SlotMap::bounds(const Queue& queue) const {
  if (queue.capture() != 0) return {.size = static_cast<std::uint32_t>(capacity_ - first_slot)};
  return !fence_ || queue.has_passed(fence_) ? *mirror_.as<Counts>() : bounds_;
}

void SlotMap::grow(Queue& queue, std::size_t needed, std::size_t most) {
  std::size_t capacity = max_table_rows + first_slot;
  const auto extend = [&](RowArray& array) {
    if (array.width == 0) return;
    queue.grow(array.block, needed * array.row_bytes(), most * array.row_bytes());
    capacity = std::min(capacity, array.block.size / array.row_bytes());
  };
  extend(infos_);
  std::ranges::for_each(arrays_, extend);
  capacity_ = capacity;
}

std::size_t SlotMap::reserve(Queue& queue, std::size_t arriving, std::size_t leaving, bool evicts) {
  if (arriving + leaving == 0 && !evicts) return 0;
  const std::size_t limit = evicts ? settings_.limit.value_or(max_table_rows) : max_table_rows;
  if (queue.capture() != 0) return evicts && settings_.limit ? arriving : 0;
  if (evicts) longest_batch_ = std::max(longest_batch_, arriving);
  Counts now = bounds(queue);
  // New keys come in before the victims go, so a bounded table needs its limit and one batch.
  const auto end = [&] { return std::max(now.end(), first_slot + now.size + arriving); };
  const auto victims = [&] { return std::max(now.size + arriving, limit) - limit; };
  const auto free_bytes = [&] { return leaving + victims() != 0 ? end() * sizeof(Slot) : 0; };
  const auto erased_bytes = [&](Chain chain) {
    return leaving + victims() != 0 ? saved_[chain] * sizeof(Key) : 0;
  };
  const auto lacks_room = [&](Chain chain) { return erased_bytes(chain) > erased_[chain].size; };

  if (end() > capacity_ || !index_->has_room(now, arriving) || free_bytes() > free_.size ||
      std::ranges::any_of(chains, lacks_room)) {
    queue.submit();
    if (fence_) queue.wait(fence_);  // Later work goes on meanwhile.
    now = *mirror_.as<Counts>();
    check_room(now.size, arriving);
    if (end() > capacity_) check_not_held(queue, "grow");
    grow(queue, end(), std::max(end(), first_slot + limit + (2 * arriving)));
    if (free_bytes() != 0) queue.grow(free_, capacity_ * sizeof(Slot), capacity_ * sizeof(Slot));
    for (const Chain chain : chains)
      queue.grow(erased_[chain], erased_bytes(chain), erased_bytes(chain));
    if (!index_->has_room(now, arriving)) index_->make_room(queue, view(), now, arriving);
  }

  if (victims() != 0) selector_->reserve(queue, limit);

  if (queue.fence()) {  // Should the call fail from here on, these are still bounds.
    Counts after = now;
    after.size = static_cast<std::uint32_t>(
        std::max<std::size_t>(now.size, std::min<std::size_t>(now.size + arriving, limit)));
    after.vacant = static_cast<std::uint32_t>(end() - first_slot - after.size);
    queue.then([this, &queue, after] {
      bounds_ = after;
      fence_ = queue.fence();
    });
  }
  return victims();
}

// A replay's epochs count from the latest before it.
Moment SlotMap::epoch_as_moment(const Queue& queue, std::uint64_t epoch) const {
  return queue.capture() != 0 ? Moment{epoch - epoch_, &view().counts->epoch} : Moment{epoch};
}

Moment SlotMap::begin_epoch(const Queue& queue) {
  const Moment next = epoch_as_moment(queue, epoch_ + 1);
  ++epoch_;
  return next;
}

void SlotMap::prepare_for_graph(Queue& queue, std::size_t batch) {
  const Counts now = counts(queue);
  const std::size_t full = std::max<std::size_t>(settings_.limit.value_or(0), now.size);
  const std::size_t rows = full + std::max(batch, longest_batch_);
  check_room(rows, 0);
  grow(queue, first_slot + rows, first_slot + rows);
  const std::size_t room = capacity_ - first_slot - now.size;
  if (!index_->has_room(now, room)) index_->make_room(queue, view(), now, room);
  queue.grow(free_, capacity_ * sizeof(Slot), capacity_ * sizeof(Slot));
  if (settings_.limit) {  // A save may yet come, and then replays must list what they evict.
    selector_->reserve(queue, *settings_.limit);
    for (const Chain chain : {checkpoints, publications})
      queue.grow(erased_[chain], capacity_ * sizeof(Key), capacity_ * sizeof(Key));
  }
  Recount counted = recount();
  counted.epoch = {epoch_};
  queue.launch_one<Loop>(counted);
  queue.submit();
}

void SlotMap::hold(std::weak_ptr<void> graph) {
  if (graphs_.empty() || graphs_.back().lock() != graph.lock()) graphs_.push_back(std::move(graph));
}

bool SlotMap::is_held() const {
  return !std::ranges::all_of(graphs_, &std::weak_ptr<void>::expired);
}

void SlotMap::check_not_held(const Queue& queue, const char* change) const {
  // CUDA tells of a graph's end a moment later, from a thread of its own.
  for (int tries = 0; is_held(); ++tries) {
    if (tries == 100 || queue.capture() != 0) {
      fail<std::logic_error>(
          "a table cannot {} while a CUDA graph uses it. Delete the graph first, and capture it "
          "again afterwards; reserve() makes room beforehand",
          change);
    }
    queue.wait_for_all();
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

void SlotMap::catch_up(const Queue& queue) {
  if (graphs_.empty()) return;
  std::erase_if(graphs_, [](const auto& graph) { return graph.expired(); });
  epoch_ = counts(queue).epoch;
  fence_ = nullptr;
}

void SlotMap::set_erased(Queue& queue, Chain chain, std::span<const Key> keys) {
  queue.submit();
  queue.grow(erased_[chain], keys.size_bytes(), keys.size_bytes());
  queue.transfer(keys.data(), std::span(erased(chain), keys.size()));
  Recount counted = recount();
  counted.erased[chain] = {keys.size()};
  queue.launch_one<Loop>(counted);
}

void SlotMap::mark_saved(Queue& queue, Chain chain, std::size_t first) {
  const Counts now = counts(queue);
  Recount counted = recount();
  counted.saved[chain] = true;
  queue.launch<Loop>([&](const auto& add) {
    add(Mark{{now.end() - first}, Mark::saved, infos() + first, nullptr, chain});
    add(counted);
  });
  queue.then([this, chain, size = now.size, on_cpu = !queue.fence()] {
    saved_[chain] = size;
    if (on_cpu) erased_[chain] = {};  // On a GPU, freeing memory would wait.
  });
}

void SlotMap::adopt_snapshot(Queue& queue, std::size_t first) {
  const Counts now = counts(queue);
  const Count gone{now.erased[snapshots]};
  if (!queue.fence() && gone.most == 0) erased_[checkpoints] = {};
  queue.grow(erased_[checkpoints], gone.most * sizeof(Key), gone.most * sizeof(Key));
  Recount counted = recount();
  counted.saved[checkpoints] = true;
  counted.erased[checkpoints] = gone;
  queue.launch<Loop>([&](const auto& add) {
    add(Mark{{now.end() - first}, Mark::snapshot_saved, infos() + first});
    add(CopyKeys{gone, erased(snapshots), erased(checkpoints)});
    add(counted);
  });
  queue.then([this] { saved_[checkpoints] = saved_[snapshots]; });
}

void SlotMap::forget_checkpoint(Queue& queue) {
  Recount counted = recount();
  counted.saved[checkpoints] = true;
  queue.launch_one<Loop>(counted);
  queue.then([this] {
    saved_[checkpoints] = 0;
    erased_[checkpoints] = {};
  });
}

void SlotMap::forget_snapshot() noexcept {
  saved_[snapshots] = 0;
  erased_[snapshots] = {};
}

}  // namespace keyrow
