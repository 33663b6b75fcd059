#include "runtime/cuda/kernel.h"
#include "table/cuda/kernels/victims.h"

namespace keyrow::cuda {
namespace {

constexpr unsigned bin_count = 1U << digit_bits;
constexpr unsigned bins_per_thread = bin_count / block_threads;

struct Words {
  Word at[rank_words];
};

// Calls visit(row, words) for the rows that may go, with their ranks as unsigned words.
template <class F>
KEYROW_DEVICE void each_rank(const Selecting& k, const F& visit) {
  each_item(k.counts->end, [&](std::size_t row) {
    const RowInfo info = k.infos[row];
    if (!info.live || (k.spares && info.last_use == k.clock)) return;
    const Rank rank = rank_of(info, k.policy);
    visit(static_cast<Row>(row),
          Words{{rank.counter, rank.last_use, static_cast<Word>(rank.key) ^ (Word{1} << 63)}});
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
  [[nodiscard]] KEYROW_DEVICE int compare(const Words& rank) const {
    KEYROW_UNROLLED
    for (unsigned w = 0; w < rank_words; ++w) {
      const Word known = rank.at[w] & decided.at[w];
      if (known != value.at[w]) return known < value.at[w] ? -1 : 1;
    }
    return 0;
  }

  Words decided;
  Words value;
};

// It begins at the highest undecided bit.
struct Digit {
  KEYROW_DEVICE explicit Digit(const Selection& selection) {
    while (word + 1 < rank_words && ~selection.decided[word] == 0) ++word;
    const unsigned top = 64 - __clzll(static_cast<long long>(~selection.decided[word]));
    shift = top > digit_bits ? top - digit_bits : 0;
    mask = (Word{1} << (top - shift)) - 1;
  }

  [[nodiscard]] KEYROW_DEVICE unsigned of(const Words& rank) const {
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

KEYROW_DEVICE void run(const BeginSelection& k) {
  if (thread_number() != 0 || k.counts->size <= k.limit) return;
  Selection& selection = *k.selection;
  selection.wanted = selection.excess = static_cast<std::uint32_t>(k.counts->size - k.limit);
  selection.decided[0] = k.policy == Eviction::lru ? ~Word{0} : 0;
  selection.decided[1] =
      ~(~Word{0} >> static_cast<unsigned>(__clzll(static_cast<long long>(k.clock | 1))));
}

KEYROW_DEVICE void run(const CountDigits& k) {
  Selection& selection = *k.selection;
  if (selection.wanted == 0) return;
  __shared__ std::uint32_t bins[bin_count];
  for (unsigned bin = threadIdx.x; bin < bin_count; bin += block_threads) bins[bin] = 0;
  __syncthreads();

  const Prefix prefix(selection);
  const Digit digit(selection);
  Words ones{};
  Words zeros{};
  each_rank(k, [&](Row, const Words& rank) {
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

KEYROW_DEVICE void run(const ChooseDigit& k) {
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

KEYROW_DEVICE void run(const ListVictims& k) {
  if (k.selection->excess == 0) return;
  const Prefix prefix(*k.selection);
  each_rank(k, [&](Row row, const Words& rank) {
    if (prefix.compare(rank) <= 0) k.victims[atomicAdd(&k.selection->listed, 1U)] = row;
  });
}

KEYROW_DEVICE void run(const ListExpired& k) {
  each_item(k.counts->end, [&](std::size_t row) {
    if (k.infos[row].live && has_expired(k.infos[row], k.clock, k.calls)) {
      k.victims[atomicAdd(k.listed, 1U)] = static_cast<Row>(row);
    }
  });
}

KEYROW_KERNEL(BeginSelection);
KEYROW_KERNEL(CountDigits);
KEYROW_KERNEL(ChooseDigit);
KEYROW_KERNEL(ListVictims);
KEYROW_KERNEL(ListExpired);

}  // namespace keyrow::cuda
