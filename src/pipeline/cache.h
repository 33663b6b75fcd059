// What a tiered table has beside a plain one. Its index and its SlotInfos still cover all slots,
// but its arrays have a row only for each frame. fetch.h moves rows between the tiers.
#pragma once

#include "pipeline/slot_map.h"
#include "rows/backing.h"

namespace keyrow {

// On a CPU, all rows are in main memory anyway unless they spill.
inline bool is_tiered(const TableOptions& options) {
  return options.cache_rows && (options.device.is_gpu() || !options.spill.empty());
}

struct Cache {
  [[nodiscard]] CacheView view() const {
    return {residences.block.as<Residence>(), owners.block.as<Slot>(), filled.as<std::uint32_t>(),
            static_cast<std::uint32_t>(frames),
            static_cast<std::uint32_t>(tick * Residence::one_tick)};
  }

  std::size_t limit;  // On `frames`, unless one call needs more.
  std::unique_ptr<Backing> backing;
  RowArray names;  // By frame, for NameFrames. It has no width if nothing is rounded.
  Block filled;
  RowArray owners{1, Dtype::float32};
  RowArray residences{sizeof(Residence) / sizeof(float), Dtype::float32};  // It grows with the map.
  Block staging = {};  // Main memory for the records of a trade with a disk.
  std::size_t frames = 0;
  std::uint64_t tick = 1;  // It changes before any row loses its frame.
  std::size_t hand = 0;    // Where the next search for victims starts.
};

}  // namespace keyrow
