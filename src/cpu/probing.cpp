// The primitives that go to a scattered place for each key: in the index, or among the slots.
#include <atomic>

#include "cpu/index.h"
#include "cpu/partitions.h"
#include "cpu/queue.h"

namespace keyrow::cpu {
namespace {

constexpr std::size_t miss_cost = 2;
constexpr std::size_t block_size = 1024;

std::size_t cost_of_misses(const auto& job) { return miss_cost * job.count.most; }

// Calls apply(job, count, item_at) on lists of a job's items, such that items with the same
// partition_of(job) are with one thread, in batch order. A job that is one task is not dealt.
template <class Item, class Job>
void record_exclusive(Queue& queue, const char* name, std::span<const Job> jobs,
                      const auto& most_bits, const auto& items_of, const auto& partition_of,
                      const auto& apply) {
  const Tasks pieces(queue, jobs, cost_of_misses<Job>);
  const auto all = for_each_job(queue, jobs, [&](const Job& job, std::size_t j) {
    const unsigned bits = std::min<unsigned>(std::bit_width(pieces.pieces(j) - 1), most_bits(job));
    return bits == 0 ? Partitions<Item>()
                     : Partitions<Item>(queue, job.count.most, pieces.pieces(j), bits);
  });
  const bool deals = std::ranges::any_of(all, &Partitions<Item>::bits);
  const Tasks owners = pieces.recut(queue, [&](std::size_t j) { return all[j].count(); });

  const auto deal = [=](const Piece& piece) {
    const Job& job = jobs[piece.job];
    if (all[piece.job].bits() == 0) return;
    const std::size_t begin = piece.begin(job.count.get());
    all[piece.job].deal(piece.number, begin, piece.end(job.count.get()) - begin,
                        items_of(job, begin), partition_of(job));
  };
  const auto own = [=](const Piece& piece) {
    const Job& job = jobs[piece.job];
    if (all[piece.job].bits() == 0) return apply(job, job.count.get(), items_of(job, 0));
    // Runs may be too short to fetch ahead in.
    Item block[block_size];
    std::size_t size = 0;
    const auto flush = [&] {
      apply(job, std::exchange(size, 0), [&block](std::size_t i) { return block[i]; });
    };
    all[piece.job].each_run(piece.number, [&](std::size_t, std::span<const Item> run) {
      while (!run.empty()) {
        const std::size_t count = std::min(run.size(), block_size - size);
        std::copy_n(run.begin(), count, block + size);
        run = run.subspan(count);
        if ((size += count) == block_size) flush();
      }
    });
    flush();
  };
  queue.then(
      [=] {
        if (deals) pieces.each(deal);
        owners.each(own);
      },
      name);
}

Index& index_of(const IndexChange& job) { return static_cast<Index&>(*job.index); }

// `kernel` takes the buckets, and keys with their number and their slots.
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
      [kernel](const Job& job, std::size_t count, const auto& item_at) {
        Key keys[block_size];
        Slot slots[block_size];
        for (std::size_t at = 0; at < count; at += block_size) {
          const std::size_t size = std::min(block_size, count - at);
          for (std::size_t i = 0; i < size; ++i) {
            keys[i] = item_at(at + i).key;
            slots[i] = item_at(at + i).number;
          }
          kernel(index_of(job).buckets(), keys, size, slots);
        }
      });
  queue.then([jobs, sign] {
    for (const Job& job : jobs) {
      index_of(job).add_to_size(sign * static_cast<std::ptrdiff_t>(job.count.get()));
    }
  });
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
    if (index.is_empty()) {
      std::fill_n(job.slots + begin, absent, absent_slot);
    } else {
      absent = kernels().find(index.buckets(), job.keys + begin, absent, job.slots + begin);
    }
    if (job.most_absent != nullptr && absent != 0) std::atomic_ref(*job.most_absent) += absent;
  });
}

void Queue::record(std::span<const Insert> jobs) {
  record_change(*this, "insert", jobs, 1, kernels().insert);
}

void Queue::record(std::span<const Erase> jobs) {
  record_change(*this, "erase", jobs, -1,
                [](const Buckets& buckets, const Key* keys, std::size_t count, const Slot*) {
                  kernels().erase(buckets, keys, count);
                });
}

// The slots that belong to no key take uses too, which spares a branch. Nothing reads those.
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
      [](const Touch& job, std::size_t count, const auto& use_at) {
        constexpr std::size_t ahead = 32;
        SlotInfo* const infos = job.infos;
        const std::uint64_t clock = job.clock;
        for (std::size_t i = 0; i < std::min(ahead, count); ++i)
          __builtin_prefetch(infos + use_at(i).slot, 1);
        in_steps(0, count, [&]<std::size_t... K>(std::index_sequence<K...>, std::size_t i) {
          (__builtin_prefetch(infos + use_at(std::min(i + K + ahead, count - 1)).slot, 1), ...);
          const Use uses[] = {use_at(i + K)...};
          (note_use(infos[uses[K].slot], clock, uses[K].times), ...);
        });
      });
}

}  // namespace keyrow::cpu
