// Kernels that choose the rows to evict or expire.
//
// Eviction is a radix select over the 192 bits of a Rank. A round counts the candidates by their
// next digit, and keeps the digit in which the last victim lies. It also skips the bits that all
// candidates share, so a few rounds scan the table and the rest return at once.
#pragma once

#include "table/cuda/kernels/views.h"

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
  std::uint32_t listed;
  std::uint32_t bins[1U << digit_bits];
};

struct Selecting {
  const RowInfo* infos;
  const Counts* counts;
  Selection* selection;
  Eviction policy;
  std::size_t limit;
  std::uint64_t clock;
  bool spares;   // Rows last used at `clock` stay.
  Row* victims;  // In no set order.
};
struct BeginSelection : Selecting {};
struct CountDigits : Selecting {};
struct ChooseDigit : Selecting {};  // One block.
struct ListVictims : Selecting {};

struct ListExpired {
  const RowInfo* infos;
  const Counts* counts;
  std::uint64_t clock;
  std::uint64_t calls;
  std::uint32_t* listed;
  Row* victims;
};

}  // namespace keyrow::cuda
