#include "runtime/parallel.h"

#include <omp.h>
#include <pthread.h>

#include <atomic>

#include "keyrow/runtime.h"
#include "runtime/error.h"

namespace keyrow {
namespace {

constexpr int most_threads = 1024;

// Enough to even out a slow thread or a slow range, and few enough that ranges stay long.
constexpr std::size_t ranges_per_thread = 8;

std::atomic<int> chosen_threads;

// libgomp waits forever for its pool in a forked child, whichever library started the pool.
std::atomic<bool> forked;
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] { forked = true; });

}  // namespace

void set_num_threads(int count) {
  if (count < 0 || count > most_threads) {
    fail("count must be from 1 to ", most_threads, ", or 0 for the default, got ", count);
  }
  chosen_threads = count;
}

int num_threads() {
  if (forked) return 1;
  const int chosen = chosen_threads;
  return chosen != 0 ? chosen : omp_get_max_threads();
}

Ranges::Ranges(std::size_t size, std::size_t grain) : size_(size) {
  if (size < 2 * grain) return;
  const auto threads = static_cast<std::size_t>(num_threads());
  if (threads == 1) return;
  count_ = std::min(size / grain, threads * ranges_per_thread);
  if (count_ > threads) count_ -= count_ % threads;
}

void detail::run_tasks(std::size_t count, void (*run)(const void*, std::size_t),
                       const void* context) {
  // Always the whole team: libgomp ends and restarts threads when the team's size changes.
#pragma omp parallel for schedule(dynamic) num_threads(num_threads())
  for (std::size_t i = 0; i < count; ++i) run(context, i);
}

}  // namespace keyrow
