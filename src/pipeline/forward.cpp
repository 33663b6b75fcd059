#include "pipeline/forward.h"

#include <ranges>

#include "pipeline/resolve.h"

namespace keyrow::pipeline {

void forward(Queue& queue, std::span<const Forward> tables) {
  List<Lookup> lookups(queue.host());
  auto& batches = *queue.host().new_object<List<Batch>>();
  lookups.reserve(tables.size());
  batches.reserve(tables.size());
  Checks checks(queue, 1 + tables.size());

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
                       .out = plain ? static_cast<float*>(lookup.outputs[0].data) : nullptr});
  }
  probe(queue, batches, checks);
  insert(queue, batches);
  close(queue, batches);

  for (const auto& [batch, lookup] : std::views::zip(batches, lookups)) {
    const bool written = batch.out != nullptr && batch.all_new();
    if (!written) lookup.rows = batch.store->values();
    lookup.record->epoch = batch.map->epoch();
    lookup.record->version = batch.store->version;
  }
  read(queue, lookups);
}

}  // namespace keyrow::pipeline
