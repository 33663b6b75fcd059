// What kernels see of a roster, and lengths that only the GPU knows.
#pragma once

#include <cstddef>
#include <cstdint>

#include "table/policy.h"

namespace keyrow::cuda {

using Word = unsigned long long;  // As the atomics spell it.

struct Count {
  std::size_t most;
  const std::uint32_t* exact = nullptr;  // On the GPU. If null, `most` is exact.

  [[nodiscard]] constexpr std::size_t get() const { return exact != nullptr ? *exact : most; }
};

struct Counts {
  std::uint64_t used_slots = 0;  // With those of erased keys.
  std::uint32_t end = first_row;
  std::uint32_t size = 0;
  std::uint32_t erased = 0;
  Row default_row = absent_row;

  [[nodiscard]] constexpr std::uint32_t free() const { return end - first_row - size; }
};

struct RosterView {
  Word* slots;  // slots.h has their form.
  unsigned bits;
  std::uint64_t salt;
  RowInfo* infos;
  Row* free;
  Key* erased;
  Counts* counts;
  bool padded;
  Key padding_key;
};

}  // namespace keyrow::cuda
