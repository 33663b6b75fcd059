// What calls on many tables share: their checks, and how tables go to threads.
#pragma once

#include "keyrow/collection.h"
#include "runtime/parallel.h"

namespace keyrow {

void check_queries(std::span<const Query> queries);

// Calls work(t) for the table of each of `calls`, whose batch has keys_of(t) keys. A large batch
// has all threads to itself, and the small ones run side by side. A GPU's stream is the calling
// thread's.
void each_table(const auto& calls, const auto& keys_of, const auto& work) {
  constexpr std::size_t large_batch = 16384;
  constexpr std::size_t worth_threads = 1024;
  std::vector<std::size_t> small;
  std::size_t small_keys = 0;
  for (std::size_t t = 0; t < calls.size(); ++t) {
    if (keys_of(t) >= large_batch || calls[t].table->device().is_gpu()) {
      work(t);
    } else {
      small.push_back(t);
      small_keys += keys_of(t);
    }
  }
  if (small_keys < worth_threads) {
    for (const std::size_t t : small) work(t);
  } else {
    parallel_fallible(small.size(), small.size(),
                      [&](std::size_t i, std::size_t) { work(small[i]); });
  }
}

}  // namespace keyrow
