#include "pipeline/forward.h"

#include <ranges>

#include "pipeline/resolve.h"

namespace keyrow::pipeline {
namespace {

// Has the device act on the deferred checks, and keep a replay within its tables' room.
void screen(Queue& queue, std::span<Batch> batches, std::span<const Lookup> lookups,
            Checks& checks) {
  queue.launch<Loop>([&](const auto& add) {
    for (std::size_t b = 0; b < batches.size(); ++b) {
      const Batch& batch = batches[b];
      if (batch.distinct == nullptr) continue;
      add(RefuseExcess{batch.distinct, batch.store->options.max_rows.value(), checks.refusal(), b});
    }
  });
  const std::uint32_t* const refusal = checks.refusal_if_any();
  const auto room_in = [&](const SlotMap& map, bool used) {
    using Room = LimitNewKeys::Room;
    return used && queue.capture() != 0 ? Room{map.view().counts, map.capacity()} : Room{};
  };
  queue.launch<Loop>([&](const auto& add) {
    for (auto&& [batch, lookup] : std::views::zip(batches, lookups)) {
      const Store& store = *batch.store;
      if (batch.new_keys.count.most != 0 && (refusal != nullptr || queue.capture() != 0)) {
        add(LimitNewKeys{
            batch.misses.total,
            refusal,
            {room_in(store.keys, true), room_in(store.waiting, store.options.admit_after > 1)},
            store.status_view().own});
      }
      if (refusal == nullptr) continue;
      Probe::Record& record = *lookup.record;
      batch.refusal = refusal;
      if (record.memory)
        record.refusal = batch.kept_refusal = record.memory->take<std::uint32_t>(queue, 1);
      add(Blank{{batch.size}, refusal, batch.slots, padding_slot, padding_slot});
      for (const auto& bags : record.features) {
        if (bags.starts != nullptr)
          add(Blank{
              {bags.rows + 1}, refusal, bags.starts, 0, static_cast<std::uint32_t>(bags.keys)});
      }
    }
  });
}

}  // namespace

void forward(Queue& queue, std::span<const Forward> tables, bool defers) {
  List<Lookup> lookups(queue.host());
  auto& batches = *queue.host().new_object<List<Batch>>();
  lookups.reserve(tables.size());
  batches.reserve(tables.size());
  Checks checks(queue, 1 + tables.size(), defers);

  for (const auto& [store, query, inserts, record] : tables) {
    lookups.push_back({query, store->options.padding_key.has_value(), record});
  }
  take_in(queue, lookups, checks);
  place_outputs(queue, lookups);

  for (const auto& [table, lookup] : std::views::zip(tables, lookups)) {
    const Probe::Record& record = *table.record;
    const bool plain =
        !record.mode && record.features.size() == 1 && lookup.outputs[0].stride == record.dim;
    batches.push_back({.store = table.store,
                       .map = &table.store->keys,
                       .access = table.inserts ? Access::look_up : Access::read,
                       .keys = lookup.keys,
                       .size = record.keys,
                       .slots = record.slots,
                       .occurrences = queue.input(table.query->occurrences),
                       .counted = table.query->counted,
                       .out = plain ? static_cast<float*>(lookup.outputs[0].data) : nullptr});
  }
  probe(queue, batches, checks);
  if (defers) screen(queue, batches, lookups, checks);
  fetch(queue, batches, 0);
  insert(queue, batches);
  close(queue, batches);

  for (const auto& [batch, lookup] : std::views::zip(batches, lookups)) {
    const bool written = batch.out != nullptr && batch.all_new();
    if (!written) lookup.rows = batch.store->values();
    if (batch.demand != nullptr) {
      lookup.record->frames = batch.demand->frames;
      lookup.record->cached_at = batch.store->cache->tick;
    }
    lookup.record->epoch = batch.map->epoch();
    lookup.record->capture = queue.capture();
    lookup.record->version = batch.store->version;
  }
  read(queue, lookups);
}

}  // namespace keyrow::pipeline
