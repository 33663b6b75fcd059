#include "pipeline/snapshot.h"

#include <unistd.h>

#include <algorithm>

namespace keyrow {
namespace {

constexpr std::size_t piece_bytes = std::size_t{1} << 20;
constexpr std::size_t stretch = std::size_t{1} << 18;  // About a millisecond's slots.
constexpr std::size_t run_slots = 1024;

// The save moves preserved rows to disk past the first mark. If it falls behind, so does whoever
// changes rows.
constexpr std::size_t usually_held = std::size_t{16} << 20;
constexpr std::size_t most_held = std::size_t{64} << 20;

}  // namespace

Snapshot::Snapshot(Store& store, std::filesystem::path folder)
    : store_(store), folder_(std::move(folder)), process_(getpid()) {}

// False if the rest is short enough to be done at once.
bool Snapshot::mark_stretch(Queue& queue, Mark::What what) {
  if (store_.options.device.is_gpu() || store_.keys.counts(queue).end() <= marked_ + stretch)
    return false;
  queue.launch_one<Loop>(Mark{{stretch}, what, store_.keys.infos() + marked_, nullptr, snapshots});
  queue.then([this] { marked_ += stretch; });
  return true;
}

bool Snapshot::take() {
  bool early = false;
  on_device(store_.options.device,
            [&](Queue& queue) { early = !has_all_ && mark_stretch(queue, Mark::saved); });
  if (early) return false;

  status = store_.status();
  options = store_.latest_options();
  waiting = pipeline::list(store_, store_.waiting);
  if (!options.device.is_gpu()) {
    waiting.infos = waiting.own_infos = Buffer<SlotInfo>(waiting.infos);
    waiting.erased = waiting.own_erased = Buffer<Key>(waiting.erased);
  }
  erased = Buffer<Key>(records_.emplace(store_, store_.keys).erased());
  row_bytes_ = {store_.arrays[0].row_bytes(), store_.arrays[1].row_bytes()};
  log_.emplace(row_bytes_[0] + row_bytes_[1], folder_);
  on_device(options.device, [&](Queue& queue) {
    SlotMap& map = store_.keys;
    if (std::exchange(has_all_, false)) marked_ = 0;
    const auto mark_again = [&](const Slot* slots, std::size_t count) {
      if (marked_ != 0)
        queue.launch_one<Loop>(Mark{{count}, Mark::saved, map.infos(), slots, snapshots});
    };
    mark_again(stale_.data(), stale_.size());
    mark_again(map.view().free,
               map.counts(queue).vacant);  // Nothing tells of a slot that is freed.
    map.mark_saved(queue, snapshots, marked_);
    store_.waiting.mark_saved(queue, snapshots);
  });
  marked_ = 0;
  stale_ = std::vector<Slot>();
  seen_.clear();
  return true;
}

bool Snapshot::is_needed() const { return !has_all_ && getpid() == process_; }

void Snapshot::preserve(Queue& queue, const Slot* slots, Count count) {
  if (!is_needed()) return;
  Buffer<Slot> given(queue.fetch(count));
  queue.transfer(slots, std::span(given));
  seen_.resize(records_ ? end() : marked_);
  std::vector<Slot> fresh;
  for (const std::size_t passed = released_; const Slot slot : given) {
    if (slot >= passed && slot < seen_.size() && !seen_[slot]) fresh.push_back(slot);
  }
  std::ranges::sort(fresh);
  fresh.erase(std::ranges::unique(fresh).begin(), fresh.end());
  if (records_) return keep(fresh);
  stale_.append_range(fresh);
  for (const Slot slot : fresh) seen_[slot] = true;
}

// Eviction leaves a slot's record and row as they were, until another key takes it.
void Snapshot::preserve_vacant(Queue& queue, std::size_t arriving) {
  const std::size_t vacant = store_.keys.counts(queue).vacant;
  const std::size_t reused = std::min(arriving, vacant);
  if (reused != 0) preserve(queue, store_.keys.view().free + (vacant - reused), {reused});
}

void Snapshot::preserve_all() {
  if (!is_needed()) return;
  if (records_) {
    seen_.resize(end());
    std::vector<Slot> fresh;
    for (auto slot = static_cast<Slot>(released_); slot < end(); ++slot) {
      if (!seen_[slot]) fresh.push_back(slot);
    }
    keep(fresh);
  }
  has_all_ = true;
}

void Snapshot::keep(std::span<const Slot> slots) {
  const std::size_t most = (piece_bytes / (row_bytes_[0] + row_bytes_[1])) + 1;
  RowLog& log = log_.value();
  for (std::size_t at = 0; at < slots.size(); at += most) {
    const auto piece = slots.subspan(at, std::min(most, slots.size() - at));
    const Buffer<SlotInfo> infos = records_.value().at(piece);
    Buffer<std::byte> values(piece.size() * row_bytes_[0]);
    Buffer<std::byte> state(piece.size() * row_bytes_[1]);
    const auto rows = pipeline::packed(store_, piece, {values, state});
    log.spill(most_held);
    const std::scoped_lock alone(mutex_);
    preserved_.resize((end() / run_slots) + 1);
    for (std::size_t i = 0; i < piece.size(); ++i) {
      const auto row = [&](std::size_t array) {
        return rows[array].subspan(i * row_bytes_[array], row_bytes_[array]);
      };
      if (is_saved(infos[i], snapshots))
        preserved_[piece[i] / run_slots].push_back(
            {infos[i], piece[i], log.append(row(0), row(1))});
      seen_[piece[i]] = true;
    }
  }
}

bool Snapshot::adopt() {
  bool early = false;
  on_device(options.device, [&](Queue& queue) {
    early = mark_stretch(queue, Mark::snapshot_saved);
    if (early) return store_.keys.forget_checkpoint(queue);
    store_.keys.adopt_snapshot(queue, marked_);
    store_.waiting.adopt_snapshot(queue);
  });
  return !early;
}

void Snapshot::each_preserved(std::size_t first, std::size_t last, const auto& visit) const {
  const std::scoped_lock alone(mutex_);
  for (std::size_t run = first / run_slots; run * run_slots < last && run < preserved_.size();
       ++run)
    std::ranges::for_each(preserved_[run], visit);
}

void Snapshot::read_infos(std::size_t first, std::span<SlotInfo> out) const {
  std::ranges::copy(records_.value().window(first, out.size()).infos, out.begin());
  if (store_.replica) return;
  each_preserved(first, first + out.size(), [&](const Preserved& old) {
    if (old.slot >= first && old.slot < first + out.size()) out[old.slot - first] = old.info;
  });
  for (SlotInfo& info : out) info.live = is_saved(info, snapshots);
}

void Snapshot::read_rows(std::span<const Slot> slots, const pipeline::Packed<std::byte>& out,
                         const std::function<void()>& unlock) const {
  if (!has_all_) pipeline::gather(store_, slots, pipeline::as_stored(store_, out));
  unlock();
  if (slots.empty()) return;
  std::vector<std::size_t> positions;
  std::vector<std::size_t> numbers;
  each_preserved(slots.front(), slots.back() + 1UZ, [&](const Preserved& old) {
    const auto place = std::ranges::lower_bound(slots, old.slot);
    if (place == slots.end() || *place != old.slot) return;
    positions.push_back(place - slots.begin());
    numbers.push_back(old.number);
  });
  log_.value().read(numbers, [&](std::size_t i, const std::byte* record) {
    for (const std::size_t array : {0, 1}) {
      std::copy_n(record + (array * row_bytes_[0]), row_bytes_[array],
                  out[array].data() + (positions[i] * row_bytes_[array]));
    }
  });
}

void Snapshot::release(std::size_t below) {
  log_.value().spill(usually_held);
  const std::scoped_lock alone(mutex_);
  for (std::size_t run = released_ / run_slots;
       run < std::min(below / run_slots, preserved_.size()); ++run)
    preserved_[run] = std::vector<Preserved>();
  released_ = std::max(released_.load(), below);
}

}  // namespace keyrow
