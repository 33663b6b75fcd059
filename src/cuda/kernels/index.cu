#include "cuda/kernels/grid.h"
#include "cuda/kernels/index.h"

namespace keyrow::cuda {
namespace {

constexpr Word empty_cell = 0;
constexpr Word erased_cell = padding_slot;  // A slot that no key has.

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
    if (cell == (probe.tag | slot) && cell != erased_cell && global(infos)[slot].key == key)
      return slot;
  }
}

KEYROW_DEVICE void place(const IndexView& index, Key key, Slot slot) {
  Probing probe(index, key);
  while (atomicCAS(global(index.cells) + probe.at, empty_cell, probe.tag | slot) != empty_cell)
    probe.next();
}

}  // namespace

KEYROW_DEVICE void run(const OnIndex<Find> k, const Grid grid) {
  grid.each_item(k.job.count.get(), [&](std::size_t i) {
    k.job.slots[i] = find(k.index, k.job.infos, k.job.keys[i]);
  });
}

KEYROW_DEVICE void run(const OnIndex<Insert> k, const Grid grid) {
  grid.each_item(k.job.count.get(),
                 [&](std::size_t i) { place(k.index, k.job.keys[i], k.job.slots[i]); });
}

KEYROW_DEVICE void run(const OnIndex<Erase> k, const Grid grid) {
  grid.each_item(k.job.count.get(), [&](std::size_t i) {
    Probing probe(k.index, k.job.keys[i]);
    while (static_cast<Slot>(k.index.cells[probe.at]) != k.job.slots[i]) probe.next();
    k.index.cells[probe.at] = erased_cell;
  });
}

KEYROW_DEVICE void run(const OnIndex<Reindex> k, const Grid grid) {
  grid.each_item(k.job.count.get(), [&](std::size_t slot) {
    if (k.job.infos[slot].live) place(k.index, k.job.infos[slot].key, static_cast<Slot>(slot));
  });
}

KEYROW_KERNEL(OnIndex<Find>);
KEYROW_KERNEL(OnIndex<Insert>);
KEYROW_KERNEL(OnIndex<Erase>);
KEYROW_KERNEL(OnIndex<Reindex>);

}  // namespace keyrow::cuda
