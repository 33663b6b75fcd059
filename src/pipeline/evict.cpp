#include "pipeline/evict.h"

#include <ranges>

namespace keyrow::pipeline {

void remove(Queue& queue, std::span<const Removal> removals) {
  struct Leaving {
    SlotMap* map;
    Release release;
    Recount counted;
  };
  List<Leaving> all(queue.host());
  for (const auto& [map, slots, count, tally] : removals) {
    if (count.most == 0) continue;
    const auto flags = [&](Chain chain) {
      return queue.take<bool>(map->erased(chain) != nullptr ? count.most : 0);
    };
    all.push_back({map,
                   {count,
                    map->view(),
                    slots,
                    map->begin_epoch(queue),
                    queue.take<Key>(count.most),
                    {flags(checkpoints), flags(publications), flags(snapshots)}},
                   map->recount()});
    all.back().counted.released = count;
    all.back().counted.epoch = all.back().release.epoch;
    all.back().counted.tally = tally;
  }
  if (all.empty()) return;

  queue.launch<Loop>([&](const auto& add) {
    for (const Leaving& each : all) add(each.release);
  });
  queue.launch<Select>([&](const auto& add) {
    for (auto& [map, release, counted] : all) {
      for (const Chain chain : chains) {
        if (map->erased(chain) == nullptr) continue;
        auto* const total = queue.take<std::uint32_t>(1);
        counted.erased[chain] = {release.count.most, total};
        add(Select{.count = release.count,
                   .flags = release.saved[chain],
                   .total = total,
                   .keys = release.keys,
                   .picked_keys = map->erased(chain),
                   .after = &release.map.counts->erased[chain]});
      }
    }
  });
  queue.launch<Erase>([&](const auto& add) {
    for (const auto& [map, release, counted] : all) {
      add(Erase{{release.count, map->index(), release.keys, release.slots}, map->infos()});
    }
  });
  queue.launch<Loop>([&](const auto& add) {
    for (const Leaving& each : all) add(each.counted);
  });
}

void make_distinct(Queue& queue, std::span<Removal> removals) {
  queue.launch<Group>([&](const auto& add) {
    for (auto& [map, slots, count, tally] : removals) {
      const Group job{count,
                      {count, slots},
                      map->capacity(),
                      queue.take<Slot>(count.most),
                      queue.take<std::uint32_t>(1)};
      add(job);
      slots = job.slots;
      count = job.segments();
    }
  });
}

void evict(Queue& queue, std::span<const Overflow> overflows) {
  if (overflows.empty()) return;
  List<Removal> victims(queue.host());
  queue.launch<ChooseVictims>([&](const auto& add) {
    for (const auto& [map, most, clock, tally, most_spared, created, created_slots] : overflows) {
      auto* const total = queue.take<std::uint32_t>(1);
      victims.push_back({map, queue.take<Slot>(most), {most, total}, tally});
      add(ChooseVictims{map->selector(), map->view(), map->capacity(),
                        map->settings().limit.value(), clock, most_spared, created, created_slots,
                        most, victims.back().slots, total});
    }
  });
  // Else the order of the free list, and so that of a file's rows, would depend on the threads.
  make_distinct(queue, victims);
  remove(queue, victims);
}

void follow_default_keys(Queue& queue, std::span<Store* const> stores, bool keys_changed) {
  List<FollowDefault> follows(queue.host());
  queue.launch<Find>([&](const auto& add) {
    for (Store* store : stores) {
      if (!store->options.default_key) continue;
      SlotMap& map = store->keys;
      Slot* const slot = keys_changed ? queue.take<Slot>(1) : &map.view().counts->default_slot;
      if (keys_changed) add(map.find(queue.constant(*store->options.default_key), {1}, slot));
      follows.push_back(
          {{store->default_row.row_bytes() / sizeof(std::uint16_t)},
           map.view(),
           slot,
           store->default_row.block.as<std::uint16_t>(),
           static_cast<std::uint16_t*>(store->values().data),
           keys_changed ? map.begin_epoch(queue) : map.epoch_as_moment(queue, map.epoch()),
           map.recount().mirror,
           store->cache ? store->cache->view().residences : nullptr});
    }
  });
  queue.launch<Loop>([&](const auto& add) { std::ranges::for_each(follows, add); });
}

}  // namespace keyrow::pipeline
