// The primitives that go to a scattered place for each key: in the index, or among the slots.
#include <atomic>
#include <ranges>

#include "cpu/index.h"
#include "cpu/partitions.h"
#include "cpu/queue.h"
#include "pipeline/published.h"

namespace keyrow::cpu {
namespace {

constexpr std::size_t miss_cost = 2;
constexpr std::size_t block_size = 2048;

std::size_t cost_of_misses(const auto& job) { return miss_cost * job.count.most; }

// Up to so many threads each pick their own items from a whole batch, for less than dealing costs.
constexpr std::size_t most_pickers = 4;

// Calls apply(job, items) on blocks of a job's items, such that items with the same
// partition_of(job) are with one thread, in batch order. Only those that `matters` takes are sure
// to come.
template <class Item, class Job>
void record_exclusive(Queue& queue, const char* name, std::span<const Job> jobs,
                      const auto& most_bits, const auto& items_of, const auto& partition_of,
                      const auto& matters, const auto& apply) {
  const Tasks pieces(queue, jobs, cost_of_misses<Job>, true);
  const auto is_dealt = [=](std::size_t j) { return pieces.pieces(j) > most_pickers; };
  const auto bits_for = [&](std::size_t j) {
    const unsigned bits = std::bit_width(pieces.pieces(j) - 1) + (is_dealt(j) ? 2 : 0);
    return std::min({bits, most_bits(jobs[j]), most_partition_bits});
  };
  const auto all = for_each_job(queue, jobs, [&](const Job& job, std::size_t j) {
    return is_dealt(j) ? Partitions<Item>(queue, job.count.most, pieces.pieces(j), bits_for(j))
                       : Partitions<Item>();
  });
  const bool deals = std::ranges::any_of(std::views::iota(0UZ, jobs.size()), is_dealt);
  const Tasks owners = pieces.recut(queue, [&](std::size_t j) { return 1UZ << bits_for(j); });

  const auto deal = [=](const Piece& piece) {
    const Job& job = jobs[piece.job];
    if (!is_dealt(piece.job)) return;
    const std::size_t begin = piece.begin(job.count.get());
    all[piece.job].deal(piece.number, begin, piece.end(job.count.get()) - begin,
                        items_of(job, begin), partition_of(job), matters);
  };
  const auto own = [=](const Piece& piece) {
    const Job& job = jobs[piece.job];
    Item block[2 * block_size];  // Runs may be too short to fetch ahead in.
    std::size_t size = 0;
    const auto take = [&](std::size_t count, const auto item_at, const auto is_own) {
      for (std::size_t at = 0; at < count; at += block_size) {
        Item* next = block + size;
        in_steps(at, std::min(at + block_size, count),
                 [&]<std::size_t... K>(std::index_sequence<K...>, std::size_t i) {
                   const Item items[] = {item_at(i + K)...};
                   const bool own[] = {is_own(items[K])...};
                   ((*next = items[K], next += own[K]), ...);
                 });
        size = next - block;
        if (size >= block_size) apply(job, std::span(block, std::exchange(size, 0)));
      }
    };
    if (is_dealt(piece.job)) {
      all[piece.job].each_run(piece.number, [&](std::size_t, std::span<const Item> run) {
        take(run.size(), [run](std::size_t i) { return run[i]; }, any_item);
      });
    } else if (piece.of == 1) {
      take(job.count.get(), items_of(job, 0), any_item);
    } else {
      take(job.count.get(), items_of(job, 0), [piece, of = partition_of(job)](const Item& item) {
        return (of(item) & (piece.of - 1)) == piece.number;
      });
    }
    apply(job, std::span(block, size));
  };
  queue.then(
      [=] {
        if (deals) pieces.each(deal);
        owners.each(own);
      },
      name);
}

Index& index_of(const IndexChange& job) { return static_cast<Index&>(*job.index); }

template <class Job>
void record_change(Queue& queue, const char* name, std::span<const Job> jobs, int sign,
                   const auto& kernel) {
  record_exclusive<KeyItem>(
      queue, name, jobs, [](const Job& job) { return index_of(job).part_bits(); },
      [](const Job& job, std::size_t begin) {
        return [keys = job.keys + begin, slots = job.slots + begin](std::size_t i) {
          return KeyItem{keys[i], slots[i]};
        };
      },
      [](const Job& job) {
        return [buckets = index_of(job).buckets()](KeyItem item) {
          return part_of(buckets, item.key);
        };
      },
      any_item,
      [kernel](const Job& job, std::span<const KeyItem> items) {
        kernel(index_of(job).buckets(), items.data(), items.size());
      });
  queue.then([jobs, sign] {
    for (const Job& job : jobs) {
      index_of(job).add_to_size(sign * static_cast<std::ptrdiff_t>(job.count.get()));
    }
  });
}

void tally(const Find& job, const Piece& piece, std::size_t absent) {
  const Slot* const begin = job.slots + piece.begin(job.count.get());
  const Slot* const end = job.slots + piece.end(job.count.get());
  add_shared(job.tallies[lookups],
             end - begin - (job.padded ? std::count(begin, end, padding_slot) : 0));
  if (absent != 0) add_shared(job.tallies[misses], absent);
}

struct Use {
  Slot slot;
  std::uint32_t times;
};

}  // namespace

void Queue::record(std::span<const Find> jobs) {
  for (const Find& job : jobs) {
    if (job.most_absent != nullptr) *job.most_absent = 0;
  }
  record_tasks(*this, "find", jobs, cost_of_misses<Find>, [](const Find& job, const Piece& piece) {
    const auto& index = static_cast<const Index&>(*job.index);
    const std::size_t begin = piece.begin(job.count.get());
    std::size_t absent = piece.end(job.count.get()) - begin;
    if (job.published != nullptr) {
      absent =
          kernels().find_published(*job.published, job.keys + begin, absent, job.slots + begin);
      if (job.reads && job.published->default_slot != absent_slot)
        std::ranges::replace(job.slots + begin, job.slots + piece.end(job.count.get()), absent_slot,
                             job.published->default_slot);
    } else if (index.is_empty()) {
      std::fill_n(job.slots + begin, absent, absent_slot);
    } else {
      absent = kernels().find(index.buckets(), job.keys + begin, absent, job.slots + begin);
    }
    if (job.tallies != nullptr) tally(job, piece, absent);
    if (job.most_absent != nullptr && absent != 0) std::atomic_ref(*job.most_absent) += absent;
  });
}

void Queue::record(std::span<const Insert> jobs) {
  record_change(*this, "insert", jobs, 1, kernels().insert);
}

void Queue::record(std::span<const Erase> jobs) {
  record_change(*this, "erase", jobs, -1, kernels().erase);
}

// The slots that belong to no key may take uses too, which spares a branch. Nothing reads those.
void Queue::record(std::span<const Touch> jobs) {
  record_exclusive<Use>(
      *this, "touch", jobs, [](const Touch&) { return most_partition_bits; },
      [](const Touch& job, std::size_t begin) {
        return [job, begin](std::size_t i) {
          return Use{job.slots[begin + i],
                     job.occurrences != nullptr ? job.occurrences[begin + i] : job.times};
        };
      },
      // Four slots in turn go to each, so that two threads never write one pair of cache lines.
      [](const Touch&) { return [](Use use) { return use.slot / 4; }; },
      [](Use use) { return use.slot >= first_slot; },
      [](const Touch& job, std::span<const Use> uses) {
        constexpr std::size_t ahead = 256;  // Most uses are of lines in the cache.
        const auto fetch = [infos = job.infos, uses](std::size_t i) {
          __builtin_prefetch(infos + uses[std::min(i, uses.size() - 1)].slot, 1);
        };
        for (std::size_t i = 0; i < std::min(ahead, uses.size()); ++i) fetch(i);
        in_steps(0, uses.size(),
                 [=, infos = job.infos, clock = job.clock.get()]<std::size_t... K>(
                     std::index_sequence<K...>, std::size_t i) {
                   // Twice, because a busy core drops some prefetches.
                   ((fetch(i + K + ahead), fetch(i + K + (ahead / 4))), ...);
                   const Use step[] = {uses[i + K]...};
                   (note_use(infos[step[K].slot], clock, step[K].times), ...);
                 });
      });
}

}  // namespace keyrow::cpu
