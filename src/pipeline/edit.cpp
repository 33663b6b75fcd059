#include "pipeline/edit.h"

#include <filesystem>

#include "pipeline/evict.h"
#include "pipeline/records.h"
#include "pipeline/resolve.h"
#include "pipeline/transfer.h"
#include "table/settings.h"
#include "table/stored_state.h"

namespace keyrow::pipeline {
namespace {

void edit(Store& store, const auto& record) {
  on_device(store.options.device, [&](Queue& queue) {
    store.attend(queue);
    record(queue);
  });
}

Batch batch_of(Queue& queue, Store& store, SlotMap& map, Access access, std::span<const Key> keys) {
  return {&store, &map, access, queue.input(keys), keys.size(), queue.take<Slot>(keys.size())};
}

void probe_alone(Queue& queue, std::span<Batch> batches) {
  Checks checks(queue, batches.size());
  probe(queue, batches, checks);
}

Removal find_for_removal(Queue& queue, SlotMap& map, std::span<const Key> keys) {
  const Count count{map.bounds(queue).size != 0 ? keys.size() : 0};
  const Removal removal{&map, queue.take<Slot>(count.most), count};
  queue.launch_one<Find>(map.find(queue.input(keys.first(count.most)), count, removal.slots));
  return removal;
}

// Writes what a caller gave for each key of a batch, once the keys have their slots.
class Scatter {
 public:
  Scatter(Queue& queue, const Batch& batch)
      : queue_(queue),
        batch_(batch),
        count_{batch.size},
        slots_(batch.slots),
        places_(batch.demand != nullptr ? batch.demand->frames : slots_) {
    if (batch.all_new()) return;
    const auto words = [&](std::size_t more) {
      return queue.take<std::uint32_t>(batch.size + more);
    };
    const Group group{count_,   {count_, batch.slots},        batch.map->capacity(),
                      words(0), queue.take<std::uint32_t>(1), words(1),
                      words(0)};
    queue.launch_one<Group>(group);
    count_ = group.segments();
    places_ = slots_ = group.slots;
    lasts_ = words(0);
    queue.launch<Loop>([&](const auto& add) {
      add(ListLasts{count_, group.sources, group.starts, lasts_});
      if (batch.demand == nullptr) return;
      const Locate located{count_, batch.store->cache->view(), slots_, words(0)};
      places_ = located.frames;
      add(located);
    });
  }

  // Nothing if `from` is null.
  void write(Source from, Target to) const {
    if (from.data == nullptr || to.stride == 0) return;
    const std::span bytes(static_cast<const std::byte*>(from.data),
                          batch_.size * to.stride * size_of(from.dtype));
    queue_.launch_one<Move>(
        Copy{count_, to.stride, {queue_.input(bytes), to.stride, from.dtype}, lasts_, to, places_});
  }

  void describe(const BasicUsage<View>& usage) const {
    const SlotMap& map = *batch_.map;
    queue_.launch_one<Loop>(Describe{count_, map.view(), slots_, lasts_,
                                     queue_.input(usage.counters), queue_.input(usage.last_use),
                                     queue_.input(usage.filter_flags), queue_.input(usage.exported),
                                     !batch_.ticks()});
  }

 private:
  Queue& queue_;
  const Batch& batch_;
  Count count_;
  const Slot* slots_;
  const std::uint32_t* places_;  // In the store's arrays.
  std::uint32_t* lasts_ = nullptr;
};

// The first removal is of the store's rows. Returns their number.
std::size_t remove_from(Queue& queue, Store& store, std::span<Removal> removals) {
  remove(queue, removals);
  follow_default_keys(queue, std::array{&store}, true);
  return queue.fetch(removals[0].count);
}

void compact_rows(Queue& queue, Store& store) {
  std::unique_ptr<Backing> backing;
  if (store.cache) {
    drain(queue, store);
    const Buffer<Slot> live = list(store, store.keys).slots();
    backing = rewritten(queue, store, {.options = store.options, .renumbered = live});
  }
  store.keys.compact(queue);
  if (backing) store.cache->backing = std::move(backing);
  ++store.version;
}

// The call that has freed the slots has succeeded, whatever becomes of this.
void give_memory_back(Store& store) {
  if (store.snapshot) return;
  // NOLINTBEGIN(bugprone-empty-catch): the larger arrays and files serve too.
  try {
    on_device(store.options.device, [&](Queue& queue) {
      if (store.keys.is_sparse(queue)) compact_rows(queue, store);
      if (store.waiting.is_sparse(queue)) store.waiting.compact(queue);
    });
  } catch (const std::bad_alloc&) {
  } catch (const std::filesystem::filesystem_error&) {
  }
  // NOLINTEND(bugprone-empty-catch)
}

// State in which `slots` have their rows of `given`, of which the last wins. The cache is bypassed.
FreshState state_in_records(Queue& queue, Store& store, const TableOptions& options,
                            std::span<const Slot> slots, Source given) {
  constexpr auto none = std::numeric_limits<std::uint32_t>::max();
  std::vector<std::uint32_t> positions(store.keys.capacity(), none);
  for (std::uint32_t i = 0; i < slots.size(); ++i) positions[slots[i]] = i;
  drain(queue, store);
  return store.make_state(queue, options, [&](std::span<const Slot> some, const Arrays& records) {
    std::vector<std::uint32_t> from;
    std::vector<std::uint32_t> to;
    for (std::uint32_t i = 0; i < some.size(); ++i) {
      if (positions[some[i]] == none) continue;
      from.push_back(positions[some[i]]);
      to.push_back(i);
    }
    on_device({}, [&](Queue& host) {
      host.launch_one<Move>(
          Copy{{to.size()}, given.stride, given, from.data(), records[1], to.data()});
    });
  });
}

std::uint64_t keys_seen_by(const RowsView& rows) {
  // Rows that come without that count were seen at least as often as their counters say.
  return rows.keys_seen != 0 ? rows.keys_seen
                             : std::ranges::fold_left(rows.usage.counters, 0UZ, std::plus());
}

void reserve_for(Queue& queue, std::span<Removal> removals) {
  queue.settle();
  for (Removal& each : removals) {
    each.count = queue.known(each.count);
    each.map->reserve(queue, 0, each.count.most, false);
  }
}

}  // namespace

void contains(const Store& store, std::span<const Key> keys, std::span<bool> out) {
  on_device(store.options.device, [&](Queue& queue) {
    Slot* const slots = queue.take<Slot>(keys.size());
    queue.launch_one<Find>(store.keys.find(queue.input(keys), {keys.size()}, slots));
    queue.launch_one<Loop>(FlagPresent{{keys.size()}, slots, queue.output(out)});
  });
}

void put(Store& store, const RowsView& rows, std::optional<std::uint64_t> steps) {
  const StoredState state(rows.state, store.dim, store.options);
  edit(store, [&](Queue& queue) {
    std::array batch{batch_of(queue, store, store.keys, Access::write, rows.keys)};
    probe_alone(queue, batch);
    fetch(queue, batch, Residence::dirty);
    insert(queue, batch);
    const Scatter scatter(queue, batch[0]);
    scatter.write({rows.values.data()}, store.values());
    if (!rows.state.empty()) scatter.write({state.floats().data()}, store.state());
    scatter.describe(rows.usage);
    close(queue, batch);
    if (steps) queue.launch_one<Loop>(SetStatus{store.status_view(), *steps});
    queue.submit();
  });
  ++store.version;
  store.state_is_zero = store.state_is_zero && rows.state.empty();
}

std::size_t erase(Store& store, std::span<const Key> keys) {
  std::size_t erased = 0;
  edit(store, [&](Queue& queue) {
    std::array removals{find_for_removal(queue, store.keys, keys),
                        find_for_removal(queue, store.waiting, keys)};
    make_distinct(queue, removals);
    reserve_for(queue, removals);
    erased = remove_from(queue, store, removals);
  });
  give_memory_back(store);
  return erased;
}

std::size_t expire(Store& store, std::uint64_t calls) {
  std::size_t erased = 0;
  edit(store, [&](Queue& queue) {
    const std::uint64_t clock = store.status().clock;
    const auto list_expired = [&](SlotMap& map) {
      const std::size_t most = map.counts(queue).size;
      const Select listed = map.list_unused(queue, clock, calls);
      return Removal{&map, listed.picks, {most, listed.total}};
    };
    std::array removals{list_expired(store.keys), list_expired(store.waiting)};
    reserve_for(queue, removals);
    erased = remove_from(queue, store, removals);
  });
  give_memory_back(store);
  return erased;
}

void reset_state(Store& store, const Optimizer& optimizer, std::uint64_t steps,
                 std::span<const Key> keys, std::span<const float> given) {
  TableOptions options = store.options;
  options.optimizer = optimizer;
  const StoredState state(given, store.dim, options);
  FreshState fresh;
  edit(store, [&](Queue& queue) {
    // If no key is new, none is used: state loaded after its rows must not disturb their order.
    std::array batch{batch_of(queue, store, store.keys, Access::read, keys)};
    probe_alone(queue, batch);
    Buffer<Slot> found(keys.size());
    queue.transfer(batch[0].slots, std::span(found));
    if (std::ranges::contains(found, absent_slot)) {
      batch[0].access = Access::prepare;
      probe_alone(queue, batch);
    }
    const Source rows{state.floats().data(), state_layout(options).width(store.dim)};
    const bool bypasses =
        store.cache && batch[0].access == Access::read && keys.size() > store.cache->limit;
    if (!bypasses) fetch(queue, batch, Residence::dirty);
    fresh = bypasses && !given.empty() ? state_in_records(queue, store, options, found, rows)
                                       : store.make_state(queue, options);

    insert(queue, batch);
    if (!given.empty() && !bypasses) Scatter(queue, batch[0]).write(rows, fresh.array.rows());
    queue.launch_one<Loop>(
        Mark{{store.keys.bounds(queue).end()}, Mark::state_changed, store.keys.infos()});
    close(queue, batch);
    queue.launch_one<Loop>(SetStatus{store.status_view(), steps});
    queue.submit();
  });
  store.replace_state(fresh);
  store.state_is_zero = given.empty();
  store.options = options;
  store.lr_is_on_device = false;
}

void load(Store& store, const Contents& file) {
  const bool other_state = state_layout(file.options) != state_layout(store.options);
  const std::uint64_t keys_seen = keys_seen_by(file.rows);
  FreshState fresh;
  edit(store, [&](Queue& queue) {
    std::array gone{find_for_removal(queue, store.keys, file.erased),
                    find_for_removal(queue, store.waiting, file.erased_waiting)};
    std::array batches{batch_of(queue, store, store.keys, Access::load, file.rows.keys),
                       batch_of(queue, store, store.waiting, Access::load, file.rows.waiting_keys)};
    batches[0].leaving = gone[0].count.most;
    batches[1].leaving = gone[1].count.most;
    probe_alone(queue, batches);
    if (file.values.data != nullptr) fetch(queue, batches, Residence::dirty);
    if (other_state) fresh = store.make_state(queue, file.options);

    insert(queue, batches);
    const Scatter rows(queue, batches[0]);
    rows.write(file.values, store.values());
    rows.write(file.state, other_state ? fresh.array.rows() : store.state());
    rows.describe(file.rows.usage);
    Scatter(queue, batches[1]).describe(file.rows.waiting);
    // A key that was erased and came back is in both lists.
    queue.launch<Loop>([&](const auto& add) {
      for (const auto& [map, slots, count, tally] : gone)
        add(SkipChanged{count, map->infos(), slots});
      add(SetStatus{store.status_view(), file.rows.step_count, file.rows.clock, keys_seen});
    });
    make_distinct(queue, gone);
    remove(queue, gone);
    close(queue, batches);
    queue.submit();
  });
  if (other_state) store.replace_state(fresh);
  store.state_is_zero = store.state_is_zero && file.state.data == nullptr;
  store.options.optimizer = file.options.optimizer;
  store.options.init = file.options.init;
  store.options.seed = file.options.seed;
  store.lr_is_on_device = false;
  ++store.version;
}

void load_first(Store& store, const Contents& file) {
  const std::size_t size = file.rows.keys.size();
  if (!store.cache || size == 0) return load(store, file);
  constexpr std::size_t longest = std::size_t{1} << 20;
  const std::size_t most =
      file.values.data != nullptr ? std::clamp(store.cache->limit, 1024UZ, longest) : longest;
  reserve(store, size);
  Contents piece = file;
  piece.rows.keys_seen = keys_seen_by(file.rows);
  for (std::size_t at = 0; at < size; at += most) {
    const auto part = [&](auto all) {
      return all.empty() ? all : all.subspan(at, std::min(most, size - at));
    };
    const auto rows = [&](Source all, const RowArray& like) {
      all.stride = like.width;
      return all.from_row(at);
    };
    const auto& [counters, last_use, filter_flags, exported] = file.rows.usage;
    piece.rows.keys = part(file.rows.keys);
    piece.rows.usage = {part(counters), part(last_use), part(filter_flags), part(exported)};
    piece.values = rows(file.values, store.arrays[0]);
    piece.state = rows(file.state, store.arrays[1]);
    load(store, piece);
    piece.rows.waiting_keys = {};
    piece.rows.waiting = {};
  }
}

void set_status(Store& store, const Status& status) {
  edit(store, [&](Queue& queue) {
    queue.launch_one<Loop>(
        SetStatus{store.status_view(), status.steps, status.clock, status.keys_seen});
  });
}

void reserve(Store& store, std::size_t rows) {
  edit(store, [&](Queue& queue) { store.keys.reserve(queue, rows, 0, false); });
}

void evict_excess(Store& store) {
  edit(store, [&](Queue& queue) {
    List<Overflow> overflows(queue.host());
    for (SlotMap* map : {&store.keys, &store.waiting}) {
      if (map->counts(queue).size <= map->settings().limit.value_or(max_table_rows)) continue;
      overflows.push_back({map, map->reserve(queue, 0), {}, nullptr});
    }
    evict(queue, overflows);
    follow_default_keys(queue, std::array{&store}, true);
  });
}

void follow_default_key(Store& store) {
  edit(store, [&](Queue& queue) {
    if (store.cache && store.options.default_key) {
      std::array demand{Demand{&store, &store.keys.view().counts->default_slot, {1}}};
      fetch(queue, demand);
    }
    follow_default_keys(queue, std::array{&store}, false);
  });
}

}  // namespace keyrow::pipeline
