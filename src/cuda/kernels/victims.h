// Kernels that choose the rows to evict.
//
// Eviction is a radix select over the 192 bits of a Rank. A round counts the candidates by their
// next digit, and keeps the digit in which the last victim lies. It also skips the bits that all
// candidates share, so a few rounds scan the table and the rest return at once.
#pragma once

#include "cuda/kernels/launch.h"

namespace keyrow::cuda {

inline constexpr unsigned digit_bits = 11;
inline constexpr unsigned rank_words = 3;

// Starts as zeros.
struct Selection {
  Word decided[rank_words];  // The candidates are the rows that have `prefix` in these bits.
  Word prefix[rank_words];
  Word ones[rank_words];  // The bits in which some candidate has a one, and a zero.
  Word zeros[rank_words];
  std::uint32_t excess;
  std::uint32_t wanted;  // Victims among the candidates; zero once all of them are.
  std::uint32_t bins[1U << digit_bits];
};

// A rank as unsigned words, in the same order.
struct RankWords {
  Word at[rank_words];
};

constexpr RankWords words_of(const Rank& rank) {
  return {{rank.score, rank.last_use, static_cast<Word>(rank.key) ^ (Word{1} << 63)}};
}

struct Selecting : ChooseVictims {
  Selection* selection;
  RankWords possible;  // The bits that a rank may have.
};
struct BeginSelection : Selecting {};
struct CountDigits : Selecting {};
struct ChooseDigit : Selecting {};  // One block.
struct ListVictims : Selecting {};

}  // namespace keyrow::cuda
