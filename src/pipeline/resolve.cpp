#include "pipeline/resolve.h"

#include "pipeline/evict.h"
#include "pipeline/snapshot.h"
#include "table/checks.h"
#include "table/settings.h"

namespace keyrow::pipeline {
namespace {

bool admits(const Batch& batch) {
  return batch.access == Access::look_up && batch.store->options.admit_after > 1;
}

// The clock as it will be once the call has ticked it.
Moment clock_of(const Batch& batch) {
  return batch.ticks() ? Moment{1, &batch.store->status_view().own->clock} : Moment{};
}

// Only rows are counted, and not keys that wait.
std::uint64_t* tally_of(const Batch& batch, const SlotMap& map, Tally which) {
  return batch.ticks() && &map == batch.map ? batch.store->tallies() + which : nullptr;
}

// Whether Create alone notes all uses.
bool is_used_once(const Batch& batch) { return batch.all_new() && batch.occurrences == nullptr; }

void deduplicate(Queue& queue, std::span<Batch> batches, Checks& checks) {
  queue.launch<Deduplicate>([&](const auto& add) {
    for (Batch& batch : batches) {
      if (batch.most_absent == 0) continue;
      batch.misses = deduplication(queue, batch.keys, batch.size, batch.slots, batch.most_absent);
      batch.misses.occurrences = batch.occurrences;
      batch.misses.times = queue.take<std::uint64_t>(admits(batch) ? batch.size : 0);
      add(batch.misses);

      const TableOptions& options = batch.store->options;
      if (!batch.ticks() || !may_not_fit(options, batch.size)) continue;
      Deduplicate all = deduplication(queue, batch.keys, batch.size, batch.slots, batch.size);
      all.present_too = true;
      if (checks.defers()) {
        batch.distinct = all.total;
      } else {
        all.total = checks.add([&](std::uint32_t distinct) { check_fits(options, distinct); });
      }
      add(all);
    }
  });
}

void reserve(Queue& queue, Batch& batch) {
  Count misses = queue.known({batch.most_absent, batch.misses.total});
  // A map that cannot grow should not be asked to for a mere bound.
  if (batch.map->is_held() && queue.capture() == 0) misses.most = queue.fetch(misses);
  if (misses.most + batch.leaving == 0) return;
  batch.new_keys = {.count = misses, .keys = batch.misses.distinct};
  batch.new_keys.most_victims =
      batch.map->reserve(queue, misses.most, batch.leaving, batch.ticks());
  SlotMap& waiting = batch.store->waiting;
  batch.meets_waiting = admits(batch) || (batch.ticks() && waiting.bounds(queue).size != 0);
  if (!batch.meets_waiting) return;
  batch.waiting.most_victims =
      waiting.reserve(queue, admits(batch) ? misses.most : 0, misses.most, admits(batch));
}

// Splits the misses into those that get rows and those that start to wait. A key whose counter
// reaches admit_after in this batch has its row for the whole batch.
class Admission {
 public:
  Admission(Queue& queue, std::span<Batch> batches)
      : counters(batches.size(), queue.host()), leaving(queue.host()) {
    List<Admit> admits_of(batches.size(), queue.host());
    const auto each = [&](const auto& visit) {
      for (std::size_t b = 0; b < batches.size(); ++b) {
        if (batches[b].meets_waiting) visit(batches[b], admits_of[b], counters[b]);
      }
    };
    queue.launch<Find>([&](const auto& add) {
      each([&](const Batch& batch, Admit& admit, std::uint64_t*& kept) {
        const Count count = batch.new_keys.count;
        Slot* const found = queue.take<Slot>(count.most);
        const auto flags = [&] { return queue.take<bool>(count.most); };
        kept = queue.take<std::uint64_t>(count.most);
        admit = {count,
                 batch.misses.positions,
                 batch.misses.times,
                 found,
                 batch.store->waiting.infos(),
                 clock_of(batch),
                 admits(batch) ? batch.store->options.admit_after : 0,
                 kept,
                 flags(),
                 flags(),
                 flags()};
        add(batch.store->waiting.find(batch.misses.distinct, count, found));
      });
    });
    queue.launch<Loop>(
        [&](const auto& add) { each([&](Batch&, const Admit& admit, auto*) { add(admit); }); });
    queue.launch<Select>([&](const auto& add) {
      each([&](Batch& batch, const Admit& admit, auto*) {
        const auto select = [&](const bool* flags) {
          return Select{admit.count, flags, queue.take<std::uint32_t>(1),
                        queue.take<std::uint32_t>(admit.count.most)};
        };
        const auto pick = [&](const bool* flags, Batch::NewKeys& to) {
          Select job = select(flags);
          job.keys = batch.misses.distinct;
          to.keys = job.picked_keys = queue.take<Key>(admit.count.most);
          to.picks = job.picks;
          to.count = {admit.count.most, job.total};
          add(job);
        };
        pick(admit.admitted, batch.new_keys);
        if (admits(batch)) pick(admit.starts_waiting, batch.waiting);
        Select gone = select(admit.stops_waiting);
        gone.numbers = admit.waiting_slots;
        add(gone);
        leaving.push_back({&batch.store->waiting, gone.picks, {admit.count.most, gone.total}});
      });
    });
  }

  List<std::uint64_t*> counters;  // For each batch, what each of its misses starts with.
  List<Removal> leaving;
};

void house_new_keys(Queue& queue, std::span<Batch> batches) {
  queue.launch<Loop>([&](const auto& add) {
    for (Batch& batch : batches) {
      Batch::NewKeys& keys = batch.new_keys;
      keys.rows = keys.slots;
      if (batch.demand == nullptr || keys.count.most == 0) continue;
      auto* const frames = queue.take<Frame>(keys.count.most);
      keys.rows = frames;
      add(HouseNew{keys.count, batch.store->cache->view(), keys.slots, batch.demand->trade.frames,
                   batch.demand->missing, frames});
    }
  });
}

void draw_first_values(Queue& queue, std::span<const Batch> batches) {
  queue.launch<Fill>([&](const auto& add) {
    for (const Batch& batch : batches) {
      const Store& store = *batch.store;
      const bool cached = batch.demand != nullptr;
      const bool draws = batch.access == Access::look_up || batch.access == Access::prepare;
      const bool recycles = store.cache ? cached : store.keys.epoch() != 0;
      const bool clears = queue.capture() != 0 || (!store.state_is_zero && recycles);
      if (batch.new_keys.count.most == 0 || batch.map != &store.keys || !(draws || clears))
        continue;
      // Any frame may have had another row.
      const Counts* const used =
          cached ? queue.constant(Counts{.size = max_table_rows}) : store.keys.view().counts;
      add(Fill{batch.new_keys.count, store.dim, batch.new_keys.keys, batch.new_keys.rows,
               draw_for(store.options.init), store.options.seed, draws ? store.values() : Target{},
               batch.all_new() ? batch.out : nullptr, clears ? store.state() : Target{}, used});
    }
  });
}

}  // namespace

Deduplicate deduplication(Queue& queue, const Key* keys, std::size_t count, const Slot* slots,
                          std::size_t most_taken) {
  return {.count = {count},
          .keys = keys,
          .slots = slots,
          .most_taken = most_taken,
          .firsts = queue.take<std::uint32_t>(count),
          .distinct = queue.take<Key>(most_taken),
          .positions = queue.take<std::uint32_t>(most_taken),
          .total = queue.take<std::uint32_t>(1)};
}

void probe(Queue& queue, std::span<Batch> batches, Checks& checks) {
  queue.launch<Find>([&](const auto& add) {
    for (Batch& batch : batches) {
      Find job = batch.map->find(batch.keys, {batch.size}, batch.slots);
      job.reads = true;
      job.padded = batch.store->options.padding_key.has_value();
      if (batch.counted) job.tallies = batch.store->tallies();
      if (batch.access != Access::read) job.most_absent = &(batch.most_absent = batch.size);
      add(job);
    }
  });
  queue.settle();
  deduplicate(queue, batches, checks);
  checks.confirm();
  queue.settle();
  for (Batch& batch : batches) {
    reserve(queue, batch);
    if (const auto& snapshot = batch.store->snapshot; snapshot && batch.ticks()) {
      snapshot->preserve(queue, batch.slots, {batch.size});
      snapshot->preserve_vacant(queue, batch.new_keys.count.most);
    }
  }
}

void fetch(Queue& queue, std::span<Batch> batches, std::uint32_t flags) {
  const auto is_cached = [](const Batch& b) { return b.store->cache && b.map == &b.store->keys; };
  const auto count = std::ranges::count_if(batches, is_cached);
  if (count == 0) return;
  auto& demands = *queue.host().new_object<List<Demand>>();
  demands.reserve(count);
  for (Batch& batch : batches) {
    if (!is_cached(batch)) continue;
    batch.demand = &demands.emplace_back(batch.store, batch.slots, Count{batch.size},
                                         batch.counted ? flags | Residence::reused : flags,
                                         batch.counted, batch.new_keys.count);
  }
  fetch(queue, demands);
}

void insert(Queue& queue, std::span<Batch> batches) {
  if (std::ranges::any_of(batches, [](const Batch& b) { return b.new_keys.count.most != 0; })) {
    const Admission admission(queue, batches);
    const auto each_map = [&](const auto& visit) {
      for (Batch& batch : batches) {
        if (batch.new_keys.count.most != 0) visit(batch, *batch.map, batch.new_keys);
        if (batch.waiting.count.most != 0) visit(batch, batch.store->waiting, batch.waiting);
      }
    };
    queue.launch<Loop>([&](const auto& add) {
      each_map([&](const Batch& batch, const SlotMap& map, Batch::NewKeys& keys) {
        keys.slots = batch.all_new() ? batch.slots : queue.take<Slot>(keys.count.most);
        const bool in_batch = &map == batch.map && !batch.all_new();
        add(Create{keys.count, map.view(), keys.keys, keys.picks,
                   admission.counters[&batch - batches.data()],
                   in_batch ? batch.misses.positions : nullptr,
                   is_used_once(batch) && batch.access == Access::look_up, clock_of(batch),
                   keys.slots, batch.slots});
      });
    });
    queue.launch<Insert>([&](const auto& add) {
      each_map([&](const Batch&, const SlotMap& map, const Batch::NewKeys& keys) {
        add(Insert{keys.count, map.index(), keys.keys, keys.slots});
      });
    });
    house_new_keys(queue, batches);
    draw_first_values(queue, batches);
    queue.launch<Loop>([&](const auto& add) {
      each_map([&](const Batch& batch, const SlotMap& map, const Batch::NewKeys& keys) {
        Recount counted = map.recount();
        counted.created = keys.count;
        counted.tally = tally_of(batch, map, inserts);
        add(counted);
        const bool repeats = !keys.count.is_known() || keys.count.most != batch.most_absent;
        if (&map == batch.map && repeats)
          add(Repeat{{batch.size}, batch.misses.firsts, batch.slots});
      });
    });
    queue.launch<Loop>([&](const auto& add) {
      for (const Batch& batch : batches) {
        if (batch.demand != nullptr && batch.demand->new_keys.most != 0)
          add(batch.demand->locate());
      }
    });
    remove(queue, admission.leaving);
  }

  queue.launch<Touch>([&](const auto& add) {
    for (const Batch& batch : batches) {
      if (!batch.ticks() || is_used_once(batch)) continue;
      add(Touch{{batch.size},
                batch.map->infos(),
                batch.slots,
                clock_of(batch),
                batch.access == Access::look_up,
                batch.occurrences});
    }
  });
}

void close(Queue& queue, std::span<const Batch> batches) {
  List<Overflow> overflows(queue.host());
  List<Store*> changed(queue.host());
  for (const Batch& batch : batches) {
    const auto note = [&](SlotMap& map, const Batch::NewKeys& keys, std::size_t most_spared) {
      if (!batch.ticks() || keys.count.most == 0 || !map.settings().limit) return;
      overflows.push_back({&map, keys.most_victims, clock_of(batch),
                           tally_of(batch, map, evictions), most_spared, keys.count, keys.slots});
    };
    note(*batch.map, batch.new_keys, batch.size);
    note(batch.store->waiting, batch.waiting, 0);
    const bool writes = batch.access == Access::write || batch.access == Access::load;
    if (batch.map == &batch.store->keys && batch.store->options.default_key &&
        (writes || batch.new_keys.count.most != 0)) {
      changed.push_back(batch.store);
    }
  }
  evict(queue, overflows);
  follow_default_keys(queue, changed, true);
  queue.launch<Loop>([&](const auto& add) {
    for (std::size_t b = 0; b < batches.size(); ++b) {
      const Batch& batch = batches[b];
      if (batch.ticks() || batch.refusal != nullptr)
        add(Conclude{batch.store->status_view(), batch.ticks(), batch.size, b, batch.refusal,
                     batch.kept_refusal});
    }
  });
}

}  // namespace keyrow::pipeline
