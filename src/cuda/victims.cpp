// Chooses the rows to evict on a GPU, with no memory of earlier calls.
#include "cuda/kernels/victims.h"

#include <bit>

#include "cuda/queue.h"

namespace keyrow::cuda {
namespace {

// All bits up to the highest that each word of a rank may have at this clock.
RankWords possible_bits(const ChooseVictims& job) {
  RankWords words = words_of(rank_of(
      {.counter = ~std::uint64_t{0}, .last_use = job.clock, .key = std::numeric_limits<Key>::max()},
      job.rule));
  for (Word& word : words.at)
    word = word == 0 ? 0 : ~Word{0} >> static_cast<unsigned>(std::countl_zero(word));
  return words;
}

}  // namespace

void Queue::record(std::span<const ChooseVictims> jobs) {
  auto* const selections = borrow<Selection>(jobs.size());
  List<Selecting> all(host());
  std::size_t rounds = 0;
  for (const ChooseVictims& job : jobs) {
    if (job.most == 0) continue;
    all.push_back({job, selections + all.size(), possible_bits(job)});
    std::size_t own = 0;
    for (const Word word : all.back().possible.at)
      own += (std::popcount(word) + digit_bits - 1) / digit_bits;
    rounds = std::max(rounds, own);
  }
  // A thread for each `slots` slots of a table, or with 0 one for each table.
  const auto launch_all = [&]<class K>(std::type_identity<K>, std::size_t slots) {
    launch_kernel<K>([&](const auto& add) {
      for (const Selecting& job : all) add({job}, slots == 0 ? 1 : (job.end / slots) + 1);
    });
  };
  clear(selections, all.size() * sizeof(Selection));
  launch_all(std::type_identity<BeginSelection>{}, 0);
  for (std::size_t round = 0; round < rounds; ++round) {
    // Many slots a thread, because each block clears and merges all the bins.
    launch_all(std::type_identity<CountDigits>{}, 64);
    launch_all(std::type_identity<ChooseDigit>{}, 0);
  }
  launch_all(std::type_identity<ListVictims>{}, 1);
}

}  // namespace keyrow::cuda
