#include "pipeline/fetch.h"

#include <ranges>

#include "runtime/parallel.h"

namespace keyrow::pipeline {
namespace {

// The frames that are ranked for each one that is taken.
constexpr std::size_t candidates = 8;
constexpr std::size_t drained_bytes = std::size_t{16} << 20;  // At a time.
constexpr std::size_t most_disk_threads = 16;  // Each holds an io_uring, and so a file descriptor.

// A demand that may need frames.
struct Shortfall {
  Demand* demand;
  Slot* wanted = nullptr;  // First by position, and then distinct.
  std::uint32_t* any_missing = nullptr;
  std::size_t most = 0;  // Of its trade.
  const Frame* ranked = nullptr;
  CacheView view = {};
  SwapRows swap = {};

  [[nodiscard]] Cache& cache() const { return *demand->store->cache; }
};

Group distinct(Queue& queue, const Store& store, const Slot* slots, Count count) {
  return {count,
          {count, const_cast<Slot*>(slots)},
          store.keys.slot_bound(),
          queue.take<Slot>(count.most),
          queue.take<std::uint32_t>(1)};
}

// Gives the cache its frames. They grow with the table, and pass the limit only for a call that
// needs more.
void resize(Queue& queue, Store& store, std::size_t needed) {
  Cache& cache = *store.cache;
  const bool wraps = cache.view().now + Residence::one_tick == 0;
  if (wraps || (cache.frames > cache.limit && needed <= cache.limit)) drain(queue, store);
  cache.backing->reserve(queue, store.keys.capacity());
  const std::size_t frames =
      std::max(std::clamp(store.keys.capacity() - first_slot, 1UZ, cache.limit), needed);
  if (frames <= cache.frames) return;
  queue.submit();
  for (RowArray* array : store.arrays_by_frame()) {
    queue.grow(array->block, (first_slot + frames) * array->row_bytes(),
               (first_slot + std::max(frames, cache.limit)) * array->row_bytes());
  }
  cache.frames = frames;
}

// Only a batch that is longer than the cache has its distinct rows counted, which takes a wait.
void make_room(Queue& queue, std::span<const Shortfall> all) {
  List<Count> counts(all.size(), queue.host());
  queue.launch<Group>([&](const auto& add) {
    for (auto&& [each, count] : std::views::zip(all, counts)) {
      const Demand& demand = *each.demand;
      const Store& store = *demand.store;
      if (std::min(demand.count.most, store.keys.capacity() - first_slot) <= store.cache->limit)
        continue;
      const Group job = distinct(queue, store, demand.slots, demand.count);
      count = job.segments();
      add(job);
    }
  });
  for (const auto& [each, count] : std::views::zip(all, counts)) {
    const Demand& demand = *each.demand;
    resize(queue, *demand.store,
           count.most != 0 ? queue.fetch(count) + queue.fetch(demand.new_keys) : 0);
  }
}

// Makes the missing slots distinct, and drops the demands that the host knows to need nothing.
void list_missing(Queue& queue, List<Shortfall>& all) {
  queue.launch<Group>([&](const auto& add) {
    for (Shortfall& each : all) {
      const Group job = distinct(queue, *each.demand->store, each.wanted, each.demand->count);
      each.wanted = job.slots;
      each.demand->missing = job.segments();
      add(job);
    }
  });
  queue.settle();
  for (Shortfall& each : all) {
    Demand& demand = *each.demand;
    demand.missing = queue.known(demand.missing);
    each.most = std::min(demand.missing.most + demand.new_keys.most, demand.count.most);
  }
  std::erase_if(all, [](const Shortfall& each) { return each.most == 0; });
}

// Victims are the oldest of a window that moves round the cache, so the work is in proportion to
// the batch. A window longer than the batch has enough frames that the batch does not use.
void rank_frames(Queue& queue, std::span<Shortfall> all) {
  List<Group> sorts(queue.host());
  queue.launch<Loop>([&](const auto& add) {
    for (Shortfall& each : all) {
      Cache& cache = each.cache();
      if (queue.known({cache.frames, each.view.filled}).most + each.most <= cache.frames) continue;
      const std::size_t spare =
          each.demand->missing.is_known() ? candidates * each.most : each.most;
      const Count window{std::min(each.demand->count.most + spare, cache.frames)};
      const auto words = [&] { return queue.take<std::uint32_t>(window.most + 1); };
      const RankFrames job{window, each.view, cache.hand % cache.frames, words(), words()};
      cache.hand = job.start + window.most;
      sorts.push_back({window,
                       {window, job.ranks, job.frames},
                       ascending_slots,
                       words(),
                       queue.take<std::uint32_t>(1),
                       nullptr,
                       words()});
      each.ranked = sorts.back().sources;
      add(job);
    }
  });
  queue.launch<Group>([&](const auto& add) { std::ranges::for_each(sorts, add); });
}

PlanTrade plan_trade(Queue& queue, Shortfall& each) {
  Demand& demand = *each.demand;
  const Store& store = *demand.store;
  const RecordLayout& layout = store.cache->backing->layout;
  const auto words = [&](std::size_t count) { return queue.take<std::uint32_t>(count); };
  const auto array = [&](std::size_t number) {
    return SwapRows::Array{store.arrays[number].block.data,
                           static_cast<std::uint32_t>(store.arrays[number].row_bytes()),
                           static_cast<std::uint32_t>(layout.offsets[number])};
  };
  // Up to a warp shares a row, as long as the lanes of all can be counted in a word.
  const auto lane_bits = static_cast<unsigned>(
      std::min({std::bit_width(layout.offsets[1] / sizeof(SwapRows::Widest)) - 1, 5,
                32 - std::bit_width(each.most)}));
  std::uint32_t* const lanes = words(1);
  demand.trade = {words(1), words(each.most), words(each.most), words(each.most)};
  each.swap = {{each.most << lane_bits, lanes},
               lane_bits,
               {array(0), array(1)},
               store.cache->backing->mapped().value_or(RecordsView{layout.bytes}),
               demand.trade};
  return {{each.most}, demand.missing, demand.new_keys, each.view, each.wanted,
          each.ranked, demand.trade,   lane_bits,       lanes};
}

Buffer<Slot> download(Queue& queue, const Slot* slots, Count count) {
  Buffer<Slot> own(queue.fetch(count));
  queue.transfer(slots, std::span(own));
  return own;
}

// What one table sends to its disk, and wants from there.
struct DiskTrade {
  Cache* cache;
  Buffer<Slot> leaving;  // Empty if none needs writing.
  Buffer<Slot> arriving;
};

// What is then left of the swap is to unpack the records that the host will have read.
DiskTrade stage_trade(Queue& queue, Shortfall& each, List<SwapRows>& packs) {
  Cache& cache = each.cache();
  SwapRows& swap = each.swap;
  DiskTrade disk{&cache, download(queue, swap.trade.leaving, {each.most, swap.trade.total}),
                 download(queue, swap.trade.arriving, each.demand->missing)};
  if (std::ranges::all_of(disk.leaving, [](Slot slot) { return slot == absent_slot; }))
    disk.leaving = {};
  const std::size_t bytes =
      std::max(disk.leaving.size(), disk.arriving.size()) * swap.records.bytes;
  if (bytes > cache.staging.size) {
    cache.staging = {};
    cache.staging = queue.allocate_mirror(bytes + (bytes / 4));
  }
  swap.records.listed = cache.staging.data;
  if (!disk.leaving.empty()) {
    SwapRows& pack = packs.emplace_back(swap);
    pack.count = {disk.leaving.size() << swap.lane_bits};
    pack.trade.arriving = nullptr;
  }
  swap.count = {disk.arriving.size() << swap.lane_bits};
  swap.trade.leaving = nullptr;
  return disk;
}

// The host does the disks' part of a trade. A small batch mostly waits for their answers, so the
// tables wait side by side.
void trade_with_disks(Queue& queue, std::span<Shortfall> all) {
  List<DiskTrade> disks(queue.host());
  List<SwapRows> packs(queue.host());
  for (Shortfall& each : all) {
    if (each.swap.records.pages == nullptr) disks.push_back(stage_trade(queue, each, packs));
  }
  if (!packs.empty()) {
    queue.launch<Loop>([&](const auto& add) { std::ranges::for_each(packs, add); });
    queue.submit();
    queue.wait_for_all();
  }
  parallel_fallible(disks.size(), most_disk_threads, [&](std::size_t i, std::size_t) {
    const auto& [cache, leaving, arriving] = disks[i];
    cache->backing->write(leaving, cache->staging.data);
    cache->backing->fetch(arriving, cache->staging.data);
  });
}

// No frame changes hands before the last launch, so a disk's failure leaves the cache as it was.
void trade(Queue& queue, std::span<Shortfall> all) {
  queue.launch<Loop>([&](const auto& add) {
    for (Shortfall& each : all) add(plan_trade(queue, each));
  });
  trade_with_disks(queue, all);
  queue.launch<Loop>([&](const auto& add) {
    for (const Shortfall& each : all) {
      const Demand& demand = *each.demand;
      add(each.swap);
      add(CloseTrade{{each.most, demand.trade.total},
                     each.view,
                     demand.trade,
                     demand.flags & Residence::dirty});
    }
  });
}

// Locates the rows of all demands. amend(job, shortfall) may change the jobs of those in `all`.
void locate_each(Queue& queue, std::span<const Demand> demands, std::span<Shortfall> all,
                 const auto& amend) {
  queue.launch<Loop>([&](const auto& add) {
    for (auto each = all.begin(); const Demand& demand : demands) {
      Locate job = demand.locate();
      job.flags = demand.flags;
      if (each != all.end() && each->demand == &demand) amend(job, *each++);
      add(job);
    }
  });
}

// Finds the frames that there are, and returns the demands that may need more.
List<Shortfall> locate(Queue& queue, std::span<Demand> demands) {
  List<Shortfall> all(queue.host());
  queue.settle();
  for (Demand& demand : demands) {
    demand.count = queue.known(demand.count);
    demand.frames = queue.take<Frame>(demand.count.most);
    if (demand.count.most != 0 && demand.cached_at != demand.store->cache->tick)
      all.push_back({&demand});
  }
  make_room(queue, all);
  // A new tick tells the call's own rows from the victims. A CPU can see first whether there will
  // be any, so a call that only hits writes nothing.
  if (!demands[0].store->options.device.is_gpu()) {
    locate_each(queue, demands, all, [&](Locate& job, Shortfall& each) {
      job.any_missing = each.any_missing = queue.zeros<std::uint32_t>(1);
    });
    queue.settle();
    std::erase_if(all, [](const Shortfall& each) {
      return *each.any_missing == 0 && each.demand->new_keys.most == 0;
    });
    if (all.empty()) return all;
  }
  locate_each(queue, demands, all, [&](Locate& job, Shortfall& each) {
    ++each.cache().tick;
    job.cache = each.view = each.cache().view();
    job.missing = each.wanted = queue.take<Slot>(job.count.most);
    if (each.demand->counted) job.tally = each.demand->store->tallies() + cache_misses;
  });
  list_missing(queue, all);
  return all;
}

}  // namespace

void fetch(Queue& queue, std::span<Demand> demands) {
  if (demands.empty()) return;
  List<Shortfall> all = locate(queue, demands);
  rank_frames(queue, all);
  trade(queue, all);
  queue.launch<Loop>([&](const auto& add) {
    for (const Shortfall& each : all) {
      if (each.demand->new_keys.most == 0) add(each.demand->locate());
    }
  });
}

// Rows that are in the cache already count as used, so they stay for the call to come.
void prefetch(Queue& queue, Store& store, std::span<const Key> keys) {
  const Count count{std::min(keys.size(), store.cache->limit)};
  Slot* const slots = queue.take<Slot>(count.most);
  queue.launch_one<Find>(store.keys.find(queue.input(keys.first(count.most)), count, slots));
  std::array demand{Demand{&store, slots, count}};
  if (store.options.spill.empty()) return fetch(queue, demand);
  for (const Shortfall& each : locate(queue, demand))
    store.cache->backing->read_ahead(download(queue, each.wanted, demand[0].missing));
}

void drain(Queue& queue, Store& store) {
  Cache& cache = *store.cache;
  const std::size_t most = (drained_bytes / cache.backing->layout.bytes) + 1;
  for (std::size_t at = 0; at < cache.frames; at += most) {
    // A trade takes the frames from `filled` on in their order.
    Demand demand{.store = &store, .new_keys = {std::min(most, cache.frames - at)}};
    std::array part{
        Shortfall{.demand = &demand, .most = demand.new_keys.most, .view = cache.view()}};
    part[0].view.filled =
        const_cast<std::uint32_t*>(queue.constant(static_cast<std::uint32_t>(at)));
    if (at == 0) ++cache.tick;
    trade(queue, part);
  }
  const auto arrays = store.arrays_by_frame();
  std::array<RowArray, arrays.size()> smaller{};
  queue.launch<Move>([&](const auto& add) {
    for (auto&& [from, to] : std::views::zip(arrays, smaller)) {
      to = {from->width, from->dtype, queue.allocate_zeros(first_slot * from->row_bytes())};
      if (to.width != 0) add(Copy{{first_slot}, to.width, from->rows(), nullptr, to.rows()});
    }
  });
  Block filled = queue.allocate_zeros(sizeof(std::uint32_t));
  queue.submit();
  queue.wait_for_all();
  for (auto&& [from, to] : std::views::zip(arrays, smaller)) *from = std::move(to);
  cache.filled = std::move(filled);
  cache.staging = {};
  cache.frames = 0;
}

}  // namespace keyrow::pipeline
