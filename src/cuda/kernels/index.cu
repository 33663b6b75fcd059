#include "cuda/kernels/grid.h"
#include "cuda/kernels/index.h"
#include "pipeline/published.h"
#include "pipeline/status.h"
#include "table/hash.h"

namespace keyrow::cuda {
namespace {

constexpr Word empty_cell = 0;
constexpr std::size_t no_cell = ~std::size_t{0};

struct Probing {
  KEYROW_DEVICE Probing(const IndexView& index, Key key)
      : mask((std::size_t{1} << index.bits) - 1) {
    const std::uint64_t hash = mix(static_cast<std::uint64_t>(key) ^ index.salt);
    at = hash >> (64 - index.bits);
    tag = hash << 32;
  }

  KEYROW_DEVICE void next() { at = (at + 1) & mask; }

  std::size_t mask;
  std::size_t at;
  Word tag;
};

KEYROW_DEVICE Slot find(const IndexView& index, const SlotInfo* infos, Key key) {
  if (index.padded && key == index.padding_key) return padding_slot;
  for (Probing probe(index, key);; probe.next()) {
    const Word cell = global(index.cells)[probe.at];
    if (cell == empty_cell) return absent_slot;
    const auto slot = static_cast<Slot>(cell);
    if (cell == (probe.tag | slot) && global(infos)[slot].key == key) return slot;
  }
}

KEYROW_DEVICE void place(const IndexView& index, Key key, Slot slot) {
  Probing probe(index, key);
  while (atomicCAS(global(index.cells) + probe.at, empty_cell, probe.tag | slot) != empty_cell)
    probe.next();
}

}  // namespace

KEYROW_DEVICE void run(const OnIndex<Find> k, const Grid grid) {
  __shared__ std::uint32_t rowless[first_slot];
  if (threadIdx.x < first_slot) rowless[threadIdx.x] = 0;
  __syncthreads();
  grid.each_item(k.job.count.get(), [&](std::size_t i) {
    const Key key = k.job.keys[i];
    const PublishedIndex* const published = k.job.published;
    const Slot slot = published != nullptr ? published->find(key) : find(k.index, k.job.infos, key);
    const bool defaults = published != nullptr && slot == absent_slot && k.job.reads;
    k.job.slots[i] = defaults ? published->default_slot : slot;
    if (slot < first_slot) atomicAdd(&rowless[slot], 1U);
  });
  __syncthreads();
  if (threadIdx.x != 0 || k.job.tallies == nullptr) return;
  const std::uint64_t looked_up =
      (grid.thread == 0 ? k.job.count.get() : 0) - rowless[padding_slot];
  if (looked_up != 0) add_shared(k.job.tallies[lookups], looked_up);
  if (rowless[absent_slot] != 0) add_shared(k.job.tallies[misses], rowless[absent_slot]);
}

KEYROW_DEVICE void run(const OnIndex<Insert> k, const Grid grid) {
  grid.each_item(k.job.count.get(),
                 [&](std::size_t i) { place(k.index, k.job.keys[i], k.job.slots[i]); });
}

// Of the keys that leave a cluster, the first one speaks for all.
KEYROW_DEVICE void run(const OnIndex<FindGaps> k, const Grid grid) {
  const Word* const cells = global(k.index.cells);
  grid.each_item(k.job.count.get(), [&](std::size_t i) {
    Probing probe(k.index, k.job.keys[i]);
    while (static_cast<Slot>(cells[probe.at]) != k.job.slots[i]) probe.next();
    std::size_t before = (probe.at - 1) & probe.mask;
    while (cells[before] != empty_cell && k.job.infos[static_cast<Slot>(cells[before])].live)
      before = (before - 1) & probe.mask;
    k.job.gaps[i] = cells[before] == empty_cell ? probe.at : no_cell;
  });
}

// Each key after the gap is placed anew. None moves back past the start of its cluster, or forward,
// so no two threads meet.
KEYROW_DEVICE void run(const OnIndex<CloseGaps> k, const Grid grid) {
  Word* const cells = global(k.index.cells);
  const std::size_t mask = (std::size_t{1} << k.index.bits) - 1;
  grid.each_item(k.job.count.get(), [&](std::size_t i) {
    if (k.job.gaps[i] == no_cell) return;
    for (std::size_t at = k.job.gaps[i]; cells[at] != empty_cell; at = (at + 1) & mask) {
      const Word cell = cells[at];
      cells[at] = empty_cell;
      const SlotInfo& info = k.job.infos[static_cast<Slot>(cell)];
      if (!info.live) continue;
      Probing probe(k.index, info.key);
      while (cells[probe.at] != empty_cell) probe.next();
      cells[probe.at] = cell;
    }
  });
}

KEYROW_DEVICE void run(const OnIndex<Reindex> k, const Grid grid) {
  grid.each_item(k.job.count.get(), [&](std::size_t slot) {
    if (k.job.infos[slot].live) place(k.index, k.job.infos[slot].key, static_cast<Slot>(slot));
  });
}

KEYROW_KERNEL(OnIndex<Find>);
KEYROW_KERNEL(OnIndex<Insert>);
KEYROW_KERNEL(OnIndex<FindGaps>);
KEYROW_KERNEL(OnIndex<CloseGaps>);
KEYROW_KERNEL(OnIndex<Reindex>);

}  // namespace keyrow::cuda
