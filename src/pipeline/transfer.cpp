#include "pipeline/transfer.h"

#include <numeric>

#include "pipeline/evict.h"
#include "pipeline/fetch.h"
#include "pipeline/records.h"
#include "pipeline/replica.h"
#include "pipeline/snapshot.h"
#include "runtime/parallel.h"
#include "table/settings.h"

namespace keyrow::pipeline {
namespace {

constexpr std::size_t grain = 8192;
constexpr std::size_t download_bytes = std::size_t{64} << 20;  // Of a GPU's memory, at a time.

template <class Read>
auto column(const Listing& listing, std::span<const Slot> slots, const Read& read) {
  Buffer<std::invoke_result_t<Read, SlotInfo>> out(slots.size());
  parallel_for(slots.size(), grain, [&](std::size_t begin, std::size_t end) {
    for (std::size_t i = begin; i < end; ++i) out[i] = read(listing.infos[slots[i]]);
  });
  return out;
}

template <class T>
void download(Queue& queue, std::span<const T>& array, Buffer<T>& copy) {
  copy = Buffer<T>(array.size());
  queue.transfer(array.data(), std::span(copy));
  array = copy;
}

// `from` is an array on the store's device.
void gather_from(const Store& store, Source from, std::span<const std::uint32_t> places,
                 Target out) {
  if (is_quantised(out.dtype)) {
    from = verbatim(from);
    out = verbatim(out);
  }
  const std::size_t dim = is_quantised(from.dtype) ? store.dim : from.stride;
  const std::size_t element = size_of(out.dtype);
  if (dim == 0 || out.data == nullptr) return;
  for (std::size_t at = 0, most = download_bytes / (dim * element); at < places.size();
       at += most) {
    const auto part = places.subspan(at, std::min(most, places.size() - at));
    on_device(store.options.device, [&](Queue& queue) {
      const auto [to, stride] =
          queue.output({out.from_row(at).data, out.stride * element}, part.size(), dim * element);
      queue.launch_one<Move>(
          Copy{{part.size()}, dim, from, queue.input(part), {to, stride / element, out.dtype}});
    });
  }
}

// Gives each key the state that it has in `old`, or zeros.
void inherit_state(Queue& queue, Store& store, const Store& old) {
  const Listing listing = list(store, store.keys);
  const auto slots_before = [&](Queue& own, std::span<const Key> keys) {
    Slot* const found = own.take<Slot>(keys.size());
    own.launch_one<Find>(old.keys.find(own.input(keys), {keys.size()}, found));
    return found;
  };
  if (!store.cache) {
    const Buffer<Slot> slots = listing.slots();
    const Buffer<Key> keys = listing.keys(slots);
    queue.launch_one<Move>(Copy{{slots.size()},
                                store.state().stride,
                                old.state(),
                                slots_before(queue, keys),
                                store.state(),
                                queue.input(std::span(slots))});
    return queue.submit();
  }
  const auto edit = [&](std::span<const Slot> slots, const Arrays& records) {
    Buffer<Slot> before(slots.size());
    on_device(store.options.device, [&, keys = listing.keys(slots)](Queue& own) {
      own.transfer(slots_before(own, keys), std::span(before));
    });
    gather(old, before, {Target{}, records[1]});
  };
  drain(queue, store);
  store.cache->backing = rewritten(queue, store, {.options = store.options, .edit = edit});
}

// Draws each record of a tiered store again, in a new backing. Only the default key's row is then
// in the cache, for the table to follow. `drawn` is narrowed to that one.
std::unique_ptr<Backing> redraw_records(Queue& queue, Store& store, const Listing& listing,
                                        Fill& drawn) {
  drain(queue, store);
  const auto is_default = [&](const SlotInfo& info) {
    return info.live && info.key == store.options.default_key;
  };
  const auto found = std::ranges::find_if(listing.infos, is_default);
  std::array demand{Demand{&store,
                           queue.constant(static_cast<Slot>(found - listing.infos.begin())),
                           {found != listing.infos.end() ? 1UZ : 0UZ},
                           Residence::dirty}};
  fetch(queue, demand);
  drawn.count = demand[0].count;
  drawn.keys = queue.constant(store.options.default_key.value_or(0));
  drawn.slots = demand[0].frames;
  drawn.values = store.values();

  const auto edit = [&](std::span<const Slot> slots, const Arrays& records) {
    const Buffer<Key> keys = listing.keys(slots);
    Buffer<Slot> rows(slots.size());
    std::ranges::iota(rows, 0U);
    on_device({}, [&](Queue& host) {
      host.launch_one<Fill>(Fill{
          {rows.size()}, store.dim, keys.data(), rows.data(), drawn.draw, drawn.seed, records[0]});
    });
  };
  return rewritten(queue, store, {.options = store.options, .edit = edit});
}

}  // namespace

Buffer<Slot> Listing::slots(Only only) const {
  Buffer<bool> wanted(infos.size());
  parallel_for(infos.size(), grain, [&](std::size_t begin, std::size_t end) {
    for (std::size_t i = begin; i < end; ++i) {
      wanted[i] = infos[i].live && (only != Only::fresh || !infos[i].exported) &&
                  (only != Only::unpublished || has_changed(infos[i], publications));
    }
  });
  Buffer<Slot> picks(size);
  std::uint32_t total = 0;
  on_device({}, [&](Queue& queue) {
    queue.launch_one<Select>(Select{{wanted.size()}, wanted.data(), &total, picks.data()});
  });
  return total == size ? std::move(picks) : Buffer<Slot>(std::span<const Slot>(picks).first(total));
}

Buffer<Key> Listing::keys(std::span<const Slot> slots) const {
  return column(*this, slots, [](const SlotInfo& info) { return info.key; });
}

BasicUsage<Buffer> Listing::usage(std::span<const Slot> slots) const {
  return {column(*this, slots, [](const SlotInfo& info) { return info.counter; }),
          column(*this, slots, [](const SlotInfo& info) { return info.last_use; }),
          column(*this, slots, [](const SlotInfo& info) -> std::uint8_t { return info.filtered; }),
          column(*this, slots, [](const SlotInfo& info) -> std::uint8_t { return info.exported; })};
}

std::vector<Key> Listing::keys_of_last_file(Chain chain) const {
  std::vector<Key> all(std::from_range, erased);
  for (const SlotInfo& info : infos) {
    if (info.live && is_saved(info, chain)) all.push_back(info.key);
  }
  return all;
}

Records::Records(const Store& store, const SlotMap& map, Chain chain) : store_(store) {
  if (store.replica && &map == &store.keys) {
    listing_ = store.replica->list();
    return;
  }
  map_ = &map;
  on_device(store.options.device, [&](Queue& queue) {
    const Counts counts = map.counts(queue);
    store.report_faults();
    listing_ = {
        {map.infos(), counts.end()}, {map.erased(chain), counts.erased[chain]}, counts.size};
    if (store.options.device.is_gpu()) download(queue, listing_.erased, listing_.own_erased);
  });
}

Listing Records::window(std::size_t first, std::size_t count) const {
  count = std::min(count, end() - first);
  const SlotInfo* const all = map_ != nullptr ? map_->infos() : listing_.infos.data();
  Listing part{.infos = {all + first, count}, .size = count};
  if (map_ != nullptr && store_.options.device.is_gpu()) {
    on_device(store_.options.device,
              [&](Queue& queue) { download(queue, part.infos, part.own_infos); });
  }
  return part;
}

Listing Records::whole() && {
  if (map_ != nullptr && store_.options.device.is_gpu())
    listing_.infos = listing_.own_infos = window(0, end()).own_infos;
  return std::move(listing_);
}

Buffer<SlotInfo> Records::at(std::span<const Slot> slots) const {
  constexpr std::size_t words = sizeof(SlotInfo) / sizeof(float);
  Buffer<SlotInfo> own(slots.size());
  gather_from(store_, {map_->infos(), words}, slots, {own.data(), words});
  return own;
}

void gather(const Store& store, std::span<const Slot> slots, const Arrays& out) {
  const auto gather_arrays = [&](std::span<const std::uint32_t> places) {
    for (const std::size_t array : {0, 1})
      gather_from(store, store.arrays[array].rows(), places, out[array]);
  };
  if (!store.cache) return gather_arrays(slots);
  store.cache->backing->check_usable();
  const RowArray& all = store.cache->residences;
  Buffer<Residence> residences(slots.size());
  gather_from(store, all.rows(), slots, {residences.data(), all.width});
  Buffer<Frame> frames(slots.size());
  std::ranges::transform(residences, frames.begin(), &Residence::frame);
  gather_arrays(frames);
  read_records(store, slots, frames, out);
}

Arrays as_stored(const Store& store, const Packed<std::byte>& room) {
  const auto rows = [&](std::size_t array) {
    const RowArray& own = store.arrays[array];
    return Target{room[array].empty() ? nullptr : room[array].data(), own.width, own.dtype};
  };
  return {rows(0), rows(1)};
}

Packed<const std::byte> packed(const Store& store, std::span<const Slot> slots,
                               const Packed<std::byte>& scratch) {
  if (slots.empty()) return {};
  const bool in_place = !store.options.device.is_gpu() && !store.cache &&
                        slots.back() - slots.front() + 1 == slots.size();
  if (!in_place) gather(store, slots, as_stored(store, scratch));
  const auto bytes = [&](std::size_t array) -> std::span<const std::byte> {
    const RowArray& own = store.arrays[array];
    if (scratch[array].empty()) return {};
    return {in_place ? own.block.data + (slots.front() * own.row_bytes()) : scratch[array].data(),
            slots.size() * own.row_bytes()};
  };
  return {bytes(0), bytes(1)};
}

void fill(const Store& store, Target to, std::size_t offset, std::span<std::byte> scratch,
          const Write& write) {
  const std::span place(static_cast<std::byte*>(to.from_row(first_slot).data) + offset,
                        scratch.size());
  if (!store.options.device.is_gpu()) return write(place);
  write(scratch);
  on_device(store.options.device, [&](Queue& queue) { queue.transfer(scratch.data(), place); });
}

void mark_exported(Store& store, std::span<const Slot> slots) {
  on_device(store.options.device, [&](Queue& queue) {
    queue.launch_one<Loop>(
        Mark{{slots.size()}, Mark::exported, store.keys.infos(), queue.input(slots)});
  });
}

void mark_saved(Store& store, Chain chain) {
  on_device(store.options.device, [&](Queue& queue) {
    store.keys.mark_saved(queue, chain);
    if (chain != publications) store.waiting.mark_saved(queue, chain);
  });
}

void succeed(Store& store, const Store& old) {
  store.state_is_zero = old.state_is_zero;
  if (!store.state_is_zero && store.state().stride != 0) {
    on_device(store.options.device, [&](Queue& queue) { inherit_state(queue, store, old); });
  }
  const auto erase_all = [&](SlotMap& map, const SlotMap& before, Chain chain) {
    const auto erased = list(old, before, chain).keys_of_last_file(chain);
    on_device(store.options.device, [&](Queue& queue) { map.set_erased(queue, chain, erased); });
  };
  erase_all(store.keys, old.keys, checkpoints);
  erase_all(store.waiting, old.waiting, checkpoints);
  store.publication = old.publication;
  if (store.publication) erase_all(store.keys, old.keys, publications);
}

void redraw(Store& store, const Initializer& init, std::uint64_t seed) {
  store.check_not_held("get other first values");
  if (store.snapshot) store.snapshot->preserve_all();
  const Listing listing = list(store, store.keys);
  const Buffer<Slot> slots = listing.slots();
  const Buffer<Key> keys = listing.keys(slots);
  std::unique_ptr<Backing> backing;
  on_device(store.options.device, [&](Queue& queue) {
    store.attend(queue);
    const Mark marked{
        {slots.size()}, Mark::changed, store.keys.infos(), queue.input(std::span(slots))};
    Fill drawn{marked.count,  store.dim,      queue.input(std::span(keys)),
               marked.slots,  draw_for(init), seed,
               store.values()};
    if (store.cache) backing = redraw_records(queue, store, listing, drawn);
    queue.launch_one<Fill>(drawn);
    queue.launch_one<Loop>(marked);
    follow_default_keys(queue, std::array{&store}, false);
  });
  if (backing) store.cache->backing = std::move(backing);
  store.options.init = init;
  store.options.seed = seed;
  ++store.version;
}

}  // namespace keyrow::pipeline
