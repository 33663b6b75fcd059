#include "pipeline/update.h"

#include "pipeline/evict.h"
#include "pipeline/fetch.h"
#include "pipeline/snapshot.h"
#include "table/settings.h"

namespace keyrow::pipeline {
namespace {

Count rows_of(const Part& part) { return part.group ? part.group->segments() : part.terms.count; }
Slot* slots_of(const Part& part) { return part.group ? part.group->slots : part.terms.slots; }

bool has_checkpoint(const Stepping& table) { return table.in_chain || table.store->snapshot; }

// Whether to mark the rows changed. A graph may be replayed after a later checkpoint.
bool marks(const Queue& queue, const Stepping& table) {
  return has_checkpoint(table) || table.store->publication || queue.capture() != 0;
}

// The rows that the step changes. There are none if it is skipped.
Count stepped(const Stepping& table) { return {rows_of(table.joined).most, &table.values->rows}; }

void fetch_rows(Queue& queue, std::span<Stepping> tables) {
  List<Demand> demands(queue.host());
  for (const Stepping& table : tables) {
    if (!table.store->cache) continue;
    demands.push_back({.store = table.store,
                       .slots = slots_of(table.joined),
                       .count = rows_of(table.joined),
                       .flags = Residence::dirty,
                       .cached_at = table.joined.cached_at});
  }
  fetch(queue, demands);
  for (auto demand = demands.begin(); Stepping& table : tables) {
    if (table.store->cache) table.frames = demand++->frames;
  }
}

// Optimize sees only the frames of a tiered table, so this does its work on the slots.
void note_slots(Queue& queue, std::span<const Stepping> tables) {
  queue.launch<Loop>([&](const auto& add) {
    for (const Stepping& table : tables) {
      if (table.frames == nullptr) continue;
      SlotInfo* const infos = table.store->keys.infos();
      const Slot* const slots = slots_of(table.joined);
      if (marks(queue, table)) add(Mark{stepped(table), Mark::changed, infos, slots});
      if (auto* const names = table.store->cache->names.block.as<SlotInfo>())
        add(NameFrames{stepped(table), slots, table.frames, infos, names});
    }
  });
}

}  // namespace

void update(Queue& queue, std::span<Stepping> tables) {
  List<Accumulated> accumulated(queue.host());
  List<Summand> parts(queue.host());
  List<Store*> stores(queue.host());
  queue.launch<Find>([&](const auto& add) {
    for (Stepping& table : tables) {
      Store& store = *stores.emplace_back(table.store);
      parts.push_back({&table.joined, store.dim, store.keys.capacity()});
      if (!table.parts.empty()) {
        accumulated.push_back({&store, table.parts, &table.joined});
        continue;
      }
      const Count count{table.keys.size()};
      table.joined = {.terms = {count, queue.take<Slot>(count.most)},
                      .values = {queue.input(table.grads), store.dim}};
      add(store.keys.find(queue.input(table.keys), count, table.joined.terms.slots));
    }
  });
  join(queue, accumulated);
  sum_by_slot(queue, nullptr, parts);
  fetch_rows(queue, tables);
  for (Stepping& table : tables) {
    if (table.restarts) {
      TableOptions options = table.store->options;
      options.optimizer = table.optimizer;
      table.fresh_state = table.store->make_state(queue, options);
    }
    if (const auto& snapshot = table.store->snapshot)
      snapshot->preserve(queue, slots_of(table.joined), rows_of(table.joined));
  }

  queue.launch<Loop>([&](const auto& add) {
    const auto scalar = [&](const float* given) {
      return queue.input(std::span(given, given != nullptr ? 1 : 0));
    };
    for (Stepping& table : tables) {
      const SlotMap& map = table.store->keys;
      table.values = queue.take<StepValues>(1);
      add(BeginStep{table.store->status_view(), table.optimizer, table.store->options.seed,
                    table.restarts, rows_of(table.joined), table.values, scalar(table.lr),
                    scalar(table.found_inf), table.joined.refusal});
      if (table.restarts && has_checkpoint(table)) {
        add(Mark{{map.bounds(queue).end()}, Mark::state_changed, map.infos()});
      }
    }
  });
  note_slots(queue, tables);
  queue.launch<Optimize>([&](const auto& add) {
    for (const Stepping& table : tables) {
      const Store& store = *table.store;
      const Part& part = table.joined;
      add(Optimize{
          stepped(table),
          store.dim,
          store.cache ? table.frames : slots_of(part),
          part.segments(),
          {.values = store.values(),
           .state = table.restarts ? table.fresh_state.array.rows() : store.state(),
           .infos = store.cache ? store.cache->names.block.as<SlotInfo>() : store.keys.infos(),
           .mark = !store.cache && marks(queue, table),
           .stochastic = store.options.rounding == Rounding::stochastic,
           .seed = &table.values->seed},
          step_for(table.optimizer, 1).index(),
          table.values});
    }
  });
  follow_default_keys(queue, stores, false);

  queue.then([tables] {
    for (Stepping& table : tables) {
      Store& store = *table.store;
      if (table.restarts) store.replace_state(table.fresh_state);
      store.options.optimizer = table.optimizer;
      store.lr_is_on_device = table.lr != nullptr;
      store.state_is_zero = false;
      ++store.version;
    }
  });
}

}  // namespace keyrow::pipeline
