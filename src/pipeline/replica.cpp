#include "pipeline/replica.h"

#include <ranges>

#include "runtime/rw_lock.h"
#include "table/checks.h"
#include "table/codec.h"

namespace keyrow {
namespace {

// The same array, on a GPU for good.
Block uploaded(Queue& queue, std::span<const std::byte> array, std::size_t bytes) {
  Block block;
  queue.grow(block, bytes, bytes);
  queue.transfer(array.data(), std::span(block.data, array.size()));
  return block;
}

}  // namespace

// What the states of one file share.
struct Replica::Family {
  PublishedFile file;
  Device device = file.options.device;
  std::size_t stride = stride_of(file.options.dtype, file.dim);
  std::size_t row_bytes = stride * size_of(file.options.dtype);
  // Deltas take the slots from here on.
  std::size_t first_changed = device.is_gpu() ? first_slot + file.index.size
                                              : (file.room_start + row_bytes - 1) / row_bytes;
  std::array<Block, 3> index = {};  // On a GPU: the pilots, the starts and the keys.

  RwLock lock = {};  // For one delta at a time, which fork() waits for.
  std::vector<std::weak_ptr<const Replica>> states = {};
};

std::shared_ptr<const Replica> Replica::open(PublishedFile file) {
  const auto replica = std::make_shared<Replica>();
  Family& family = *(replica->family_ = std::make_shared<Family>(std::move(file)));
  const PublishedIndex& index = replica->index_ = family.file.index;
  replica->size_ = index.size;
  replica->end_ = family.first_changed;
  if (family.device.is_gpu()) {
    on_device(family.device, [&](Queue& queue) {
      const auto upload = [&](const auto* array, std::size_t count) {
        return uploaded(queue, std::as_bytes(std::span(array, count)), count * sizeof(*array));
      };
      family.index = {upload(index.file.pilots, index.file.buckets),
                      upload(index.file.starts, PerfectHash::parts_for(index.size) + 1),
                      upload(index.keys, index.size)};
      replica->rows_ = upload(family.file.rows.data(), family.file.rows.size());
    });
  } else {  // It is only addresses, and enough for each row to change in each delta.
    replica->rows_ = family.file.map((2 * family.file.rows.size()) + family.row_bytes);
  }
  replica->place_index();
  return replica;
}

std::shared_ptr<const Replica> Replica::after(std::span<const Key> erased,
                                              std::span<const Key> keys,
                                              const std::function<void(const Place&)>& read) const {
  Family& family = *family_;
  const std::unique_lock alone(family.lock);
  const auto next = std::make_shared<Replica>();
  next->family_ = family_;
  next->take_changes(*this, erased.size() + keys.size());
  const Buffer<Slot> slots = vacant_slots(keys.size());
  next->change_all(erased, nullptr);
  next->change_all(keys, slots.data());
  next->end_ = std::max<std::size_t>(end_, slots.empty() ? 0 : slots[slots.size() - 1] + 1UZ);
  next->make_room(*this);

  const Target all = verbatim(Target{next->rows_.data, family.stride, family.file.options.dtype});
  read([&](std::size_t first, std::span<const std::byte> rows) {
    const auto own = std::span(slots).subspan(first, rows.size() / family.row_bytes);
    on_device(family.device, [&](Queue& queue) {
      queue.launch_one<Move>(Copy{.count = {own.size()},
                                  .dim = all.stride,
                                  .from = {queue.input(rows), all.stride, all.dtype},
                                  .to = all,
                                  .to_rows = queue.input(own)});
    });
  });
  next->place_index();
  std::erase_if(family.states, [](const auto& state) { return state.expired(); });
  family.states.push_back(next);
  return next;
}

// Cells are in the order of their hashes, so this streams. It drops the keys that came and went.
void Replica::take_changes(const Replica& before, std::size_t arriving) {
  check_room(before.changed_, arriving);
  changes_ = Buffer<Change>(std::min((2 * (before.changed_ + arriving)) + 1, max_table_rows + 1));
  std::ranges::fill(changes_, Change{});
  filter_ = Buffer<std::uint8_t>(changes_.size());
  std::ranges::fill(filter_, 0);
  index_ = before.index_;
  index_.filter = filter_.data();
  index_.changes = changes_.data();
  index_.cells = static_cast<std::uint32_t>(changes_.size());
  size_ = before.size_;
  for (const Change& old : before.changes_) {
    if (old.slot == absent_slot && !old.in_file) continue;
    claim_cell(old.key, index_.file.hash(old.key)) = old;
    ++changed_;
  }
}

Change& Replica::claim_cell(Key key, std::uint64_t hash) {
  filter_[scaled_to(hash, index_.cells)] |= PublishedIndex::filter_bit(hash);
  return changes_[index_.cell_of(key, hash)];
}

void Replica::change(Key key, Slot slot) {
  const std::uint64_t hash = index_.file.hash(key);
  Change& cell = claim_cell(key, hash);
  if (!cell.used) {
    const Slot in_file = index_.in_file(key, index_.file.place(hash));
    cell = {.key = key, .slot = in_file, .used = true, .in_file = in_file != absent_slot};
    ++changed_;
  }
  size_ += static_cast<std::size_t>(slot != absent_slot);
  size_ -= static_cast<std::size_t>(std::exchange(cell.slot, slot) != absent_slot);
}

// Null slots erase the keys.
void Replica::change_all(std::span<const Key> keys, const Slot* slots) {
  constexpr std::size_t ahead = 16;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    const std::uint64_t later = index_.file.hash(keys[std::min(i + ahead, keys.size() - 1)]);
    __builtin_prefetch(&changes_[scaled_to(later, index_.cells)], 1);
    __builtin_prefetch(&filter_[scaled_to(later, index_.cells)], 1);
    change(keys[i], slots != nullptr ? slots[i] : absent_slot);
  }
}

// The lowest ones, so that the memory in use follows the living states and not their number.
Buffer<Slot> Replica::vacant_slots(std::size_t count) const {
  const std::size_t first = family_->first_changed;
  std::vector<bool> taken;
  for (const auto& each : family_->states) {
    const auto state = each.lock();
    if (!state) continue;
    taken.resize(std::max(taken.size(), state->end_ - first));
    for (const Change& change : state->changes_) {
      if (change.slot != absent_slot) taken[change.slot - first] = true;
    }
  }
  check_room(first + static_cast<std::size_t>(std::ranges::count(taken, true)), count);
  Buffer<Slot> slots(count);
  for (std::size_t at = 0; Slot& slot : slots) {
    while (at < taken.size() && taken[at]) ++at;
    slot = static_cast<Slot>(first + at++);
  }
  return slots;
}

// Earlier states go on reading the array that they have.
void Replica::make_room(const Replica& before) {
  const Family& family = *family_;
  const std::size_t needed = end_ * family.row_bytes;
  rows_ = before.rows_;
  if (needed <= rows_.size) return;
  const std::span old(before.rows_.data, before.end_ * family.row_bytes);
  if (family.device.is_gpu()) {
    on_device(family.device,
              [&](Queue& queue) { rows_ = uploaded(queue, old, needed + (needed / 8)); });
    return;
  }
  rows_ = family.file.map(4 * needed);
  const std::size_t start = family.first_changed * family.row_bytes;
  std::ranges::copy(old.subspan(start), rows_.data + start);
}

void Replica::place_index() {
  const Family& family = *family_;
  const std::optional<Key> default_key = family.file.options.default_key;
  index_.default_slot = default_key ? index_.find(*default_key) : absent_slot;
  if (!family.device.is_gpu()) {
    placed_index_ = {nullptr, reinterpret_cast<std::byte*>(&index_)};
    return;
  }
  on_device(family.device, [&](Queue& queue) {
    constexpr std::size_t start = 2 * Arena::alignment;
    static_assert(sizeof(PublishedIndex) <= start);
    placed_index_ = uploaded(queue, {}, start + std::span(changes_).size_bytes());
    auto* const changes = reinterpret_cast<Change*>(placed_index_.data + start);
    PublishedIndex placed = index_;
    placed.file.pilots = family.index[0].as<std::uint16_t>();
    placed.file.starts = family.index[1].as<std::uint32_t>();
    placed.keys = family.index[2].as<Key>();
    placed.changes = changes;
    placed.filter = nullptr;
    queue.transfer(changes_.data(), std::span(changes, changes_.size()));
    queue.transfer(&placed, std::span(placed_index_.as<PublishedIndex>(), 1));
  });
}

void Replica::install(std::shared_ptr<const Replica> replica, Store& store) noexcept {
  const Family& family = *replica->family_;
  store.options = family.file.options;
  store.arrays[0] = {family.stride, store.options.dtype, replica->rows_};
  // A probe of an earlier state must stay within the capacity.
  store.keys.stand_for(replica->placed_index_.as<PublishedIndex>(),
                       std::max(replica->end_, store.keys.capacity()));
  store.replica = std::move(replica);
  ++store.version;
}

std::size_t Replica::nbytes() const {
  const Family& family = *family_;
  return ((index_.size + end_ - family.first_changed) * family.row_bytes) +
         (index_.size * sizeof(Key)) + (index_.file.buckets * sizeof(std::uint16_t)) +
         std::span(changes_).size_bytes() + filter_.size();
}

pipeline::Listing Replica::list() const {
  pipeline::Listing listing{.size = 0, .own_infos = Buffer<SlotInfo>(end_)};
  std::ranges::fill(listing.own_infos, SlotInfo{});
  const auto add_if_current = [&](Key key, std::size_t slot) {
    if (slot == absent_slot || index_.find(key) != slot) return;
    give_to(key, 0, 0, listing.own_infos[slot]);
    ++listing.size;
  };
  for (std::size_t place = 0; place < index_.size; ++place)
    add_if_current(index_.keys[place], first_slot + place);
  for (const Change& change : changes_) add_if_current(change.key, change.slot);
  listing.infos = listing.own_infos;
  return listing;
}

}  // namespace keyrow
