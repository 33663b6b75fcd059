#include "table/cuda/kernels/index.h"
#include "table/cuda/kernels/slots.h"

namespace keyrow::cuda {
namespace {

constexpr std::size_t no_place = ~std::size_t{0};

// Returns the slot in which the key's claim stands, or else sets its row.
KEYROW_DEVICE std::size_t claim(const Claim& k, std::size_t i) {
  const Key key = k.keys[i];
  if (is_padding(k.roster, key)) {
    k.rows[i] = padding_row;
    return no_place;
  }
  for (Probing probe(k.roster, key);; probe.next()) {
    const Word mine = probe.tag | claim_bit | i;
    Word* const place = k.roster.slots + probe.at;
    // A stale value is harmless: it is empty, or a later claim of the same key.
    Word slot = *place;
    if (slot == empty_slot) slot = atomicCAS(place, empty_slot, mine);
    if (slot == empty_slot) return probe.at;
    if (!probe.may_be(slot)) continue;
    if ((slot & claim_bit) != 0) {
      if (k.keys[number_in(slot)] != key) continue;
      if (mine < slot) atomicMin(place, mine);
      return probe.at;
    }
    if (k.roster.infos[number_in(slot)].key == key) {
      k.rows[i] = number_in(slot);
      return no_place;
    }
  }
}

}  // namespace

KEYROW_DEVICE void run(const Find& k) {
  each_item(k.count, [&](std::size_t i) { k.rows[i] = find(k.roster, k.keys[i]); });
}

KEYROW_DEVICE void run(const Contains& k) {
  each_item(k.count, [&](std::size_t i) { k.out[i] = find(k.roster, k.keys[i]) >= first_row; });
}

KEYROW_DEVICE void run(const Claim& k) {
  each_item(k.count, [&](std::size_t i) {
    k.places[i] = k.wanted == nullptr || k.wanted[i] ? claim(k, i) : no_place;
  });
}

KEYROW_DEVICE void run(const MarkFirsts& k) {
  each_item(k.count + 1, [&](std::size_t i) {
    k.ranks[i] = 0;
    if (i == k.count || k.places[i] == no_place) return;
    k.firsts[i] = number_in(k.roster.slots[k.places[i]]);
    k.ranks[i] = k.firsts[i] == i;
  });
}

KEYROW_DEVICE void run(const Commit& k) {
  const RosterView& roster = k.roster;
  const Counts counts = *roster.counts;
  each_item(k.count, [&](std::size_t i) {
    if (k.places[i] == no_place) return;
    const std::uint32_t rank = k.ranks[k.firsts[i]];
    const bool recycled = rank < counts.free();
    const Row row =
        recycled ? roster.free[counts.free() - 1 - rank] : counts.end + (rank - counts.free());
    k.rows[i] = row;
    if (k.firsts[i] != i) return;
    roster.slots[k.places[i]] = Probing(roster, k.keys[i]).tag | row;
    RowInfo info = recycled ? roster.infos[row] : RowInfo{};
    give_to(k.keys[i], info);
    roster.infos[row] = info;
    k.added[rank] = row;
  });
}

KEYROW_DEVICE void run(const CountArrivals& k) {
  if (thread_number() != 0) return;
  Counts& counts = *k.roster.counts;
  counts.used_slots += k.ranks[k.count];
  counts.size += k.ranks[k.count];
  if (counts.end < first_row + counts.size) counts.end = first_row + counts.size;
}

KEYROW_DEVICE void run(const Release& k) {
  const RosterView& roster = k.roster;
  each_item(k.count.get(), [&](std::size_t i) {
    const Row row = k.rows[i];
    RowInfo& info = roster.infos[row];
    Probing probe(roster, info.key);
    while (number_in(roster.slots[probe.at]) != row) probe.next();
    roster.slots[probe.at] = erased_slot;
    if (info.saved) roster.erased[atomicAdd(&roster.counts->erased, 1U)] = info.key;
    info.live = 0;
    info.freed_in = k.epoch;
    roster.free[roster.counts->free() + i] = row;
  });
}

KEYROW_DEVICE void run(const CountRemovals& k) {
  if (thread_number() == 0) k.roster.counts->size -= static_cast<std::uint32_t>(k.count.get());
}

KEYROW_DEVICE void run(const Reindex& k) {
  const RosterView& roster = k.roster;
  if (thread_number() == 0) roster.counts->used_slots = roster.counts->size;
  each_item(roster.counts->end, [&](std::size_t row) {
    if (!roster.infos[row].live) return;
    Probing probe(roster, roster.infos[row].key);
    while (atomicCAS(roster.slots + probe.at, empty_slot, probe.tag | row) != empty_slot)
      probe.next();
  });
}

KEYROW_KERNEL(Find);
KEYROW_KERNEL(Contains);
KEYROW_KERNEL(Claim);
KEYROW_KERNEL(MarkFirsts);
KEYROW_KERNEL(Commit);
KEYROW_KERNEL(CountArrivals);
KEYROW_KERNEL(Release);
KEYROW_KERNEL(CountRemovals);
KEYROW_KERNEL(Reindex);

}  // namespace keyrow::cuda
