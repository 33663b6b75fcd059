#include "table/cuda/roster.h"

#include <algorithm>
#include <bit>

#include "table/checks.h"
#include "table/cuda/kernels/usage.h"
#include "table/salt.h"

namespace keyrow::cuda {
namespace {

// Half full at most, and rebuilt when keys and the slots of erased ones take 5 in 8.
std::size_t slots_for(std::size_t keys) { return std::bit_ceil((2 * keys) + 16); }

RosterView index_view(const Array<Word>& slots, std::uint64_t salt,
                      std::optional<Key> padding_key) {
  return {.slots = slots.data(),
          .bits = static_cast<unsigned>(std::countr_zero(slots.size)),
          .salt = salt,
          .padded = padding_key.has_value(),
          .padding_key = padding_key.value_or(0)};
}

}  // namespace

Arrival::Arrival(Call& call, std::size_t count)
    : places(call.take<std::size_t>(count)),
      firsts(call.take<std::uint32_t>(count)),
      ranks(call, count),
      added(call.take<Row>(count)) {}

Inserting Arrival::claim(Call& call, const RosterView& roster, const Key* keys, const bool* wanted,
                         Row* rows) const {
  const Inserting batch{roster,        keys,          places.size,  wanted,      rows,
                        places.data(), firsts.data(), ranks.data(), added.data()};
  call.launch(batch.count, Claim{batch});
  call.launch(batch.count + 1, MarkFirsts{batch});
  ranks.sum(call);
  return batch;
}

void check_fits(Call& call, const TableOptions& options, const Key* keys, std::size_t count) {
  if (!may_not_fit(options, count)) return;
  const Arrival arrival(call, count);
  const auto slots = call.take<Word>(slots_for(count));
  call.clear(slots.data(), slots.size);
  arrival.claim(call, index_view(slots, random_salt(), options.padding_key), keys, nullptr,
                arrival.added.data());
  call.check(arrival.ranks.total().exact,
             [options](std::uint32_t distinct) { keyrow::check_fits(options, distinct); });
}

Roster::Roster(Call& call, const RosterSettings& settings)
    : settings_(settings),
      limit_(settings.limit.value_or(max_table_rows)),
      salt_(random_salt()),
      census_(call) {
  grow(call, infos_, {first_row + settings.capacity});
  grow(call, free_, {infos_.size});
  call.clear(infos(), first_row);
  reindex(call, settings.capacity);
}

RosterView Roster::view() const {
  RosterView view = index_view(slots_, salt_, settings_.padding_key);
  view.infos = infos();
  view.free = free_.data();
  view.erased = erased_.data();
  view.counts = census_.on_gpu();
  return view;
}

std::size_t Roster::nbytes() const {
  return slots_.span().size_bytes() + infos_.span().size_bytes() + free_.span().size_bytes() +
         erased_.span().size_bytes();
}

Listing Roster::list(Call& call) const {
  const Counts& counts = census_.wait(call);
  const auto copy =
      std::make_shared<std::pair<Buffer<RowInfo>, Buffer<Key>>>(counts.end, counts.erased);
  auto& [all, erased] = *copy;
  call.copy(all.data(), infos(), all.size());
  call.copy(erased.data(), erased_.data(), erased.size());
  std::ranges::sort(erased);  // Threads list them in any order.
  return {.infos = all, .erased = erased, .size = counts.size, .owner = copy};
}

void Roster::find(Call& call, const Key* keys, std::size_t count, Row* rows) const {
  call.launch(count, Find{view(), keys, count, rows});
}

std::size_t Roster::end_after(std::size_t arriving) const {
  return std::max<std::size_t>(bounds().end, first_row + bounds().size + arriving);
}

bool Roster::is_crowded(std::size_t arriving) const {
  return 8 * (bounds().used_slots + arriving) > 5 * slots_.size;
}

void Roster::reindex(Call& call, std::size_t keys) {
  if (slots_for(keys) > slots_.size) slots_ = call.take_lasting<Word>(slots_for(keys));
  call.clear(slots_.data(), slots_.size);
  call.launch(bounds().end, Reindex{view()});
  census_.change().used_slots = bounds().size;
}

Room Roster::reserve(Call& call, std::size_t count, std::size_t beside) {
  census_.poll();
  if (is_crowded(count) || end_after(count) > std::min({infos_.size, free_.size, beside})) {
    check_room(size(call), count);
  }
  // New keys come in before the victims go, so a bounded table needs its limit and one batch.
  const std::size_t end = end_after(count);
  const std::size_t most = first_row + std::min(limit_ + (2 * count), max_table_rows);
  const Room room{.needed = end, .wanted = std::max(end, std::min(end + (end / 2), most))};
  grow(call, infos_, room);
  grow(call, free_, room);
  if (is_crowded(count)) reindex(call, bounds().size + count);
  return room;
}

void Roster::insert(Call& call, const Arrival& arrival, const Key* keys, const bool* wanted,
                    Row* rows) {
  const Inserting batch = arrival.claim(call, view(), keys, wanted, rows);
  call.launch(batch.count, Commit{batch});
  call.launch(1, CountArrivals{batch});
  Counts& bounds = census_.change();
  bounds.end = static_cast<std::uint32_t>(end_after(batch.count));
  bounds.size += static_cast<std::uint32_t>(batch.count);
  bounds.used_slots += batch.count;
}

Grouping Roster::room_to_remove(Call& call, std::size_t count, std::size_t arriving) {
  if (count != 0) grow(call, erased_, {saved_});
  return {call, count, end_after(arriving)};
}

void Roster::remove(Call& call, const Grouping& room, Row* rows) {
  room.sort(call, rows);
  const Removing batch{view(), room.rows.data(), room.count(), begin_epoch()};
  call.launch(batch.count.most, Release{batch});
  call.launch(1, CountRemovals{batch});
  census_.change();
}

Roster::Victims Roster::room_for_victims(Call& call, std::size_t count, std::size_t arriving) {
  Victims room{call.take<Selection>(1), call.take<Row>(count),
               room_to_remove(call, count, arriving)};
  call.clear(room.selection.data(), 1);
  call.clear(room.rows.data(), count);
  return room;
}

std::optional<Roster::Victims> Roster::room_to_evict(Call& call, std::size_t arriving) {
  if (bounds().size + arriving <= limit_) return std::nullopt;
  return room_for_victims(call, bounds().size + arriving - limit_, arriving);
}

void Roster::evict(Call& call, const std::optional<Victims>& room, std::uint64_t clock,
                   bool spares) {
  if (!room) return;
  const Selecting selecting{
      infos(), census_.on_gpu(), room->selection.data(), settings_.eviction, limit_,
      clock,   spares,           room->rows.data()};
  const auto rounds_for = [](std::size_t bits) { return (bits + digit_bits - 1) / digit_bits; };
  const std::size_t rounds = rounds_for(settings_.eviction == Eviction::lfu ? 64 : 0) +
                             rounds_for(std::bit_width(clock | 1)) + rounds_for(64);
  call.launch(1, BeginSelection{selecting});
  for (std::size_t round = 0; round < rounds; ++round) {
    // Many rows a thread, because each block clears and merges all the bins.
    call.launch((bounds().end / 64) + 1, CountDigits{selecting});
    call.launch(1, ChooseDigit{selecting});
  }
  call.launch(bounds().end, ListVictims{selecting});
  remove(call, room->removal, room->rows.data());
  census_.change().size = static_cast<std::uint32_t>(limit_);
}

Roster::Victims Roster::list_expired(Call& call, std::uint64_t clock, std::uint64_t calls) {
  Victims room = room_for_victims(call, size(call), 0);
  call.launch(bounds().end, ListExpired{infos(), census_.on_gpu(), clock, calls,
                                        &room.selection.data()->listed, room.rows.data()});
  return room;
}

void Roster::mark_saved(Call& call) {
  saved_ = size(call);
  call.launch(bounds().end, Mark{Mark::saved, infos(), nullptr, {bounds().end}});
  call.clear(&census_.on_gpu()->erased, 1);
  census_.change();
  close(call);
}

void Roster::set_erased(Call& call, std::span<const Key> keys) {
  const auto count = static_cast<std::uint32_t>(keys.size());
  grow(call, erased_, {count});
  call.copy(erased_.data(), keys.data(), count);
  call.copy(&census_.on_gpu()->erased, &count, 1);
  census_.change();
}

}  // namespace keyrow::cuda
