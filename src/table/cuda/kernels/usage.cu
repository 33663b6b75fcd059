#include "table/cuda/kernels/slots.h"
#include "table/cuda/kernels/usage.h"

namespace keyrow::cuda {

KEYROW_DEVICE void run(const Use& k) {
  each_item_by_warps(k.count, [&](std::size_t i) {
    const Row row = i < k.count ? k.rows[i] : absent_row;
    // A hot key costs a warp one atomic.
    const unsigned peers = __match_any_sync(whole_warp, row);
    const bool leads =
        threadIdx.x % warp_lanes == static_cast<unsigned>(__ffs(static_cast<int>(peers)) - 1);
    if (row < first_row) return;
    RowInfo& info = k.infos[row];
    if (leads) info.last_use = k.clock;
    const Word added = k.increments != nullptr ? k.increments[i]
                       : leads                 ? k.increment * __popc(peers)
                                               : 0;
    if (added != 0) atomicAdd(reinterpret_cast<Word*>(&info.counter), added);
  });
}

KEYROW_DEVICE void run(const MarkAbsent& k) {
  each_item(k.count, [&](std::size_t i) { k.out[i] = k.rows[i] == absent_row; });
}

KEYROW_DEVICE void run(const MarkAdmitted& k) {
  each_item(k.count, [&](std::size_t i) {
    k.out[i] = k.seats[i] >= first_row && is_admitted(k.waiting[k.seats[i]], k.admit_after);
  });
}

KEYROW_DEVICE void run(const Adopt& k) {
  each_item(k.count.most, [&](std::size_t i) {
    k.seats[i] = absent_row;
    if (i >= k.count.get()) return;
    RowInfo& info = k.infos[k.added[i]];
    k.seats[i] = find(k.waiting, info.key);
    info.counter = k.waiting.infos[k.seats[i]].counter;
    info.last_use = k.clock;
  });
}

KEYROW_DEVICE void run(const Describe& k) {
  each_item(k.count.get(),
            [&](std::size_t i) { k.usage.describe(k.positions[i], k.infos[k.rows[i]]); });
}

KEYROW_DEVICE void run(const Mark& k) {
  each_item(k.count.get(), [&](std::size_t i) {
    RowInfo& info = k.infos[k.rows != nullptr ? k.rows[i] : i];
    if (k.what == Mark::saved) mark_saved(info);
    if (k.what == Mark::changed) info.changed = 1;
    if (k.what == Mark::exported) info.exported = 1;
  });
}

KEYROW_DEVICE void run(const FindAgain& k) {
  each_item(k.count, [&](std::size_t i) {
    k.rows[i] = k.infos[i].live ? find(k.old, k.infos[i].key) : absent_row;
  });
}

KEYROW_DEVICE void run(const AnyFreed& k) {
  each_item(k.count, [&](std::size_t i) {
    if (was_freed_since(k.infos[k.rows[i]], k.since)) *k.found = 1;
  });
}

KEYROW_KERNEL(Use);
KEYROW_KERNEL(MarkAbsent);
KEYROW_KERNEL(MarkAdmitted);
KEYROW_KERNEL(Adopt);
KEYROW_KERNEL(Describe);
KEYROW_KERNEL(Mark);
KEYROW_KERNEL(FindAgain);
KEYROW_KERNEL(AnyFreed);

}  // namespace keyrow::cuda
