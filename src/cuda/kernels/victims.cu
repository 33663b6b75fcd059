#include "cuda/kernels/grid.h"
#include "cuda/kernels/victims.h"

namespace keyrow::cuda {
namespace {

constexpr unsigned bin_count = 1U << digit_bits;
constexpr unsigned bins_per_thread = bin_count / block_threads;

// Calls visit(slot, words) for the slots that may go.
template <class F>
KEYROW_DEVICE void each_rank(const Selecting& k, const Grid& grid, const F& visit) {
  grid.each_item(k.map.counts->end(), [&](std::size_t slot) {
    const SlotInfo info = global(k.map.infos)[slot];
    if (!info.live || (k.most_spared != 0 && info.last_use == k.clock)) return;
    visit(static_cast<Slot>(slot), words_of(rank_of(info, k.rule)));
  });
}

// A copy of what the rounds so far have decided.
struct Prefix {
  KEYROW_DEVICE explicit Prefix(const Selection& selection) {
    KEYROW_UNROLLED
    for (unsigned w = 0; w < rank_words; ++w) {
      decided.at[w] = selection.decided[w];
      value.at[w] = selection.prefix[w];
    }
  }

  // Below, at or above zero, as the rank lies below, among or above the candidates.
  [[nodiscard]] KEYROW_DEVICE int compare(const RankWords& rank) const {
    KEYROW_UNROLLED
    for (unsigned w = 0; w < rank_words; ++w) {
      const Word known = rank.at[w] & decided.at[w];
      if (known != value.at[w]) return known < value.at[w] ? -1 : 1;
    }
    return 0;
  }

  RankWords decided;
  RankWords value;
};

// It begins at the highest undecided bit.
struct Digit {
  KEYROW_DEVICE explicit Digit(const Selection& selection) {
    while (word + 1 < rank_words && ~selection.decided[word] == 0) ++word;
    const unsigned top = 64 - __clzll(static_cast<long long>(~selection.decided[word]));
    shift = top > digit_bits ? top - digit_bits : 0;
    mask = (Word{1} << (top - shift)) - 1;
  }

  [[nodiscard]] KEYROW_DEVICE unsigned of(const RankWords& rank) const {
    return ((word == 0 ? rank.at[0] : word == 1 ? rank.at[1] : rank.at[2]) >> shift) & mask;
  }

  unsigned word = 0;
  unsigned shift;
  Word mask;
};

KEYROW_DEVICE void merge_bits(Word* all, Word mine) {
  for (unsigned flip = warp_lanes / 2; flip != 0; flip /= 2)
    mine |= __shfl_xor_sync(whole_warp, mine, flip);
  if (threadIdx.x % warp_lanes == 0 && (mine & ~*all) != 0) atomicOr(all, mine);
}

KEYROW_DEVICE void decide(Selection& selection, unsigned bin) {
  const Digit digit(selection);
  selection.decided[digit.word] |= digit.mask << digit.shift;
  selection.prefix[digit.word] |= Word{bin} << digit.shift;
  for (unsigned w = 0; w < rank_words; ++w) {
    const Word shared = ~(selection.ones[w] & selection.zeros[w]);
    selection.decided[w] |= shared;
    selection.prefix[w] |= shared & selection.ones[w];
    selection.ones[w] = selection.zeros[w] = 0;
  }
}

}  // namespace

KEYROW_DEVICE void run(const BeginSelection& k, const Grid grid) {
  if (grid.thread != 0) return;
  *k.total = 0;
  if (k.map.counts->size <= k.limit) return;
  Selection& selection = *k.selection;
  selection.wanted = selection.excess = static_cast<std::uint32_t>(k.map.counts->size - k.limit);
  for (unsigned w = 0; w < rank_words; ++w) selection.decided[w] = ~k.possible.at[w];
}

KEYROW_DEVICE void run(const CountDigits k, const Grid grid) {
  Selection& selection = *k.selection;
  if (selection.wanted == 0) return;
  __shared__ std::uint32_t bins[bin_count];
  for (unsigned bin = threadIdx.x; bin < bin_count; bin += block_threads) bins[bin] = 0;
  __syncthreads();

  const Prefix prefix(selection);
  const Digit digit(selection);
  RankWords ones{};
  RankWords zeros{};
  each_rank(k, grid, [&](Slot, const RankWords& rank) {
    if (prefix.compare(rank) != 0) return;
    atomicAdd(&bins[digit.of(rank)], 1U);
    KEYROW_UNROLLED
    for (unsigned w = 0; w < rank_words; ++w) {
      ones.at[w] |= rank.at[w];
      zeros.at[w] |= ~rank.at[w];
    }
  });
  __syncthreads();

  for (unsigned bin = threadIdx.x; bin < bin_count; bin += block_threads) {
    if (bins[bin] != 0) atomicAdd(&selection.bins[bin], bins[bin]);
  }
  KEYROW_UNROLLED
  for (unsigned w = 0; w < rank_words; ++w) {
    merge_bits(&selection.ones[w], ones.at[w]);
    merge_bits(&selection.zeros[w], zeros.at[w]);
  }
}

KEYROW_DEVICE void run(const ChooseDigit k, Grid) {
  Selection& selection = *k.selection;
  // Each thread reads this before the barrier, and one changes it after.
  const std::uint32_t wanted = selection.wanted;
  if (wanted == 0) return;
  __shared__ std::uint32_t sums[block_threads];
  const unsigned first = threadIdx.x * bins_per_thread;
  std::uint32_t sum = 0;
  for (unsigned bin = first; bin < first + bins_per_thread; ++bin) sum += selection.bins[bin];
  sums[threadIdx.x] = sum;
  __syncthreads();

  std::uint32_t below = 0;
  for (unsigned thread = 0; thread < threadIdx.x; ++thread) below += sums[thread];
  for (unsigned bin = first; bin < first + bins_per_thread; ++bin) {
    const std::uint32_t count = selection.bins[bin];
    selection.bins[bin] = 0;
    if (below < wanted && wanted <= below + count) {
      decide(selection, bin);
      selection.wanted = wanted == below + count ? 0 : wanted - below;
    }
    below += count;
  }
}

KEYROW_DEVICE void run(const ListVictims k, const Grid grid) {
  if (k.selection->excess == 0) return;
  const Prefix prefix(*k.selection);
  each_rank(k, grid, [&](Slot slot, const RankWords& rank) {
    if (prefix.compare(rank) <= 0) k.victims[atomicAdd(k.total, 1U)] = slot;
  });
}

KEYROW_KERNEL(BeginSelection);
KEYROW_KERNEL(CountDigits);
KEYROW_KERNEL(ChooseDigit);
KEYROW_KERNEL(ListVictims);

}  // namespace keyrow::cuda
