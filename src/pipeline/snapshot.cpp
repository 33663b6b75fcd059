#include "pipeline/snapshot.h"

#include <unistd.h>

#include <algorithm>

namespace keyrow {
namespace {

constexpr std::size_t piece_bytes = std::size_t{1} << 20;

}  // namespace

Snapshot::Snapshot(Store& store)
    : status(store.status()),
      options(store.latest_options()),
      waiting(pipeline::list(store, store.waiting)),
      store_(store),
      process_(getpid()),
      records_(store, store.keys),
      row_bytes_{store.arrays[0].row_bytes(), store.arrays[1].row_bytes()} {
  erased = Buffer<Key>(records_.erased());
  if (!options.device.is_gpu()) {
    waiting.infos = waiting.own_infos = Buffer<SlotInfo>(waiting.infos);
    waiting.erased = waiting.own_erased = Buffer<Key>(waiting.erased);
  }
  pipeline::mark_saved(store, snapshots);
}

bool Snapshot::is_needed() const { return !has_all_ && getpid() == process_; }

void Snapshot::preserve(Queue& queue, const Slot* slots, Count count) {
  if (!is_needed()) return;
  Buffer<Slot> given(queue.fetch(count));
  queue.transfer(slots, std::span(given));
  seen_.resize(end());
  std::vector<Slot> fresh;
  for (const std::size_t passed = released_; const Slot slot : given) {
    if (slot >= passed && slot < end() && !seen_[slot]) fresh.push_back(slot);
  }
  std::ranges::sort(fresh);
  fresh.erase(std::ranges::unique(fresh).begin(), fresh.end());
  keep(fresh);
}

// Eviction leaves a slot's record and row as they were, until another key takes it.
void Snapshot::preserve_vacant(Queue& queue, std::size_t arriving) {
  const std::size_t vacant = store_.keys.counts(queue).vacant;
  const std::size_t reused = std::min(arriving, vacant);
  if (reused != 0) preserve(queue, store_.keys.view().free + (vacant - reused), {reused});
}

void Snapshot::preserve_all() {
  if (!is_needed()) return;
  seen_.resize(end());
  std::vector<Slot> fresh;
  for (auto slot = static_cast<Slot>(released_); slot < end(); ++slot) {
    if (!seen_[slot]) fresh.push_back(slot);
  }
  keep(fresh);
  has_all_ = true;
}

void Snapshot::keep(std::span<const Slot> slots) {
  const std::size_t most = (piece_bytes / (row_bytes_[0] + row_bytes_[1])) + 1;
  for (std::size_t at = 0; at < slots.size(); at += most) {
    const auto piece = slots.subspan(at, std::min(most, slots.size() - at));
    const Buffer<SlotInfo> infos = records_.at(piece);
    Buffer<std::byte> values(piece.size() * row_bytes_[0]);
    Buffer<std::byte> state(piece.size() * row_bytes_[1]);
    const auto rows = pipeline::packed(store_, piece, {values, state});
    const std::scoped_lock alone(mutex_);
    for (std::size_t i = 0; i < piece.size(); ++i) {
      if (is_saved(infos[i], snapshots)) {
        Preserved old{infos[i]};
        old.rows.reserve(row_bytes_[0] + row_bytes_[1]);
        for (const std::size_t array : {0, 1})
          old.rows.append_range(rows[array].subspan(i * row_bytes_[array], row_bytes_[array]));
        preserved_.emplace(piece[i], std::move(old));
      }
      seen_[piece[i]] = true;
    }
  }
}

void Snapshot::adopt() const {
  on_device(options.device, [&](Queue& queue) {
    store_.keys.adopt_snapshot(queue);
    store_.waiting.adopt_snapshot(queue);
  });
}

void Snapshot::read_infos(std::size_t first, std::span<SlotInfo> out) const {
  std::ranges::copy(records_.window(first, out.size()).infos, out.begin());
  if (store_.replica) return;
  {
    const std::scoped_lock alone(mutex_);
    for (auto old = preserved_.lower_bound(static_cast<Slot>(first));
         old != preserved_.end() && old->first < first + out.size(); ++old) {
      out[old->first - first] = old->second.info;
    }
  }
  for (SlotInfo& info : out) info.live = is_saved(info, snapshots);
}

void Snapshot::read_rows(std::span<const Slot> slots,
                         const pipeline::Packed<std::byte>& out) const {
  if (slots.empty()) return;
  if (!has_all_) pipeline::gather(store_, slots, pipeline::as_stored(store_, out));
  const std::scoped_lock alone(mutex_);
  for (auto old = preserved_.lower_bound(slots.front());
       old != preserved_.end() && old->first <= slots.back(); ++old) {
    const auto place = std::ranges::lower_bound(slots, old->first);
    if (*place != old->first) continue;
    for (const std::size_t array : {0, 1}) {
      const std::size_t bytes = row_bytes_[array];
      std::copy_n(old->second.rows.data() + (array * row_bytes_[0]), bytes,
                  out[array].data() + ((place - slots.begin()) * bytes));
    }
  }
}

void Snapshot::release(std::size_t below) {
  const std::scoped_lock alone(mutex_);
  released_ = std::max(released_.load(), below);
  while (!preserved_.empty() && preserved_.begin()->first < below)
    preserved_.erase(preserved_.begin());
}

}  // namespace keyrow
