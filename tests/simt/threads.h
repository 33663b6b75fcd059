// Runs a kernel's threads on the CPU, in a shuffled order.
#pragma once

#include <cstdint>

namespace simt {

using Entry = void (*)(const void* argument);

// Not for two threads at once.
void run_grid(Entry entry, const void* argument, unsigned block_count);

void seed_schedules(std::uint64_t seed);

}  // namespace simt
