// The kernels that apply the pipeline's own code to each item.
#include "cuda/kernels/grid.h"

namespace keyrow::cuda {
namespace {

struct Atomic {
  static KEYROW_DEVICE void add(std::uint64_t& word, std::uint64_t value) {
    if (value != 0) atomicAdd(reinterpret_cast<Word*>(global(&word)), value);
  }
  static KEYROW_DEVICE void set(std::uint64_t& word, std::uint64_t value) { word = value; }
};

}  // namespace

KEYROW_DEVICE void run(const Loop& job, const Grid grid) {
  with_kind(job, [&](const auto body) { grid.each_item(body.count.get(), body); });
}

KEYROW_DEVICE void run(const Touch k, const Grid grid) {
  const std::size_t count = k.count.get();
  grid.each_item_by_warps(count, [&](std::size_t i) {
    const Slot slot = i < count ? k.slots[i] : absent_slot;
    // A hot key costs a warp one atomic.
    const unsigned peers = __match_any_sync(whole_warp, slot);
    const bool leads =
        threadIdx.x % warp_lanes == static_cast<unsigned>(__ffs(static_cast<int>(peers)) - 1);
    if (slot < first_slot || !(leads || k.occurrences != nullptr)) return;
    note_use<Atomic>(k.infos[slot], k.clock,
                     k.occurrences != nullptr ? k.occurrences[i] : k.times * __popc(peers));
  });
}

KEYROW_KERNEL(Loop);
KEYROW_KERNEL(Touch);

}  // namespace keyrow::cuda
