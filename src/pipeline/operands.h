// The views of memory that jobs are made of. Each pointer is to the device's own memory.
#pragma once

#include <cstddef>
#include <cstdint>

#include "keyrow/options.h"
#include "table/slot.h"

namespace keyrow {

// A length that an earlier job works out. The host knows only a bound, and so need not wait.
struct Count {
  std::size_t most = 0;
  const std::uint32_t* exact = nullptr;  // If null, `most` is exact.

  [[nodiscard]] constexpr bool is_known() const { return exact == nullptr || most == 0; }
  [[nodiscard]] constexpr std::size_t get() const { return is_known() ? most : *exact; }
};

// A reading of a clock or an epoch. It may count from a word that only the device knows.
struct Moment {
  std::uint64_t value = 0;
  const std::uint64_t* since = nullptr;

  [[nodiscard]] constexpr std::uint64_t get() const {
    return since != nullptr ? *since + value : value;
  }
};

// Rows of numbers, whose type is known at run time. A stride counts elements, or the bytes of
// quantised rows. Only a CPU writes those.
struct Source {
  const void* data = nullptr;
  std::size_t stride = 0;
  Dtype dtype = Dtype::float32;

  [[nodiscard]] Source from_row(std::size_t row) const {
    if (data == nullptr) return *this;
    return {static_cast<const std::byte*>(data) + (row * stride * size_of(dtype)), stride, dtype};
  }
};

struct Target {
  void* data = nullptr;
  std::size_t stride = 0;
  Dtype dtype = Dtype::float32;

  [[nodiscard]] Target from_row(std::size_t row) const {
    return {const_cast<void*>(Source(*this).from_row(row).data), stride, dtype};
  }
  operator Source() const { return {data, stride, dtype}; }
};

// Quantised rows as a Copy can move them unchanged. Other rows stay as they are.
template <class Rows>
constexpr Rows verbatim(const Rows& rows) {
  return is_quantised(rows.dtype) ? Rows{rows.data, rows.stride / sizeof(float)} : rows;
}

// A long segment is summed in runs of this length, and then the runs in order. That keeps rounding
// errors small for a hot key, and lets a GPU sum its runs side by side.
inline constexpr std::uint32_t run_length = 256;

// Segment s is the entries starts[s] up to starts[s + 1], and entry i is row rows[i] of the source.
// Bags have this form, and so do the gradients of a repeated key.
struct Segments {
  Source source;
  const std::uint32_t* rows = nullptr;
  std::size_t entries = 0;
  const std::uint32_t* starts = nullptr;
  const float* weights = nullptr;
  // If set, entry i counts only the elements at which winners[rows[i]] equals names[i].
  const std::uint32_t* winners = nullptr;
  const std::uint32_t* names = nullptr;
};

// The last of `count` segments that starts at or before `entry`, or the first if none does.
constexpr std::size_t segment_of(std::size_t entry, const std::uint32_t* starts,
                                 std::size_t count) {
  std::size_t low = 0;
  while (count > 1) {
    const std::size_t half = count / 2;
    if (starts[low + half] <= entry) low += half;
    count -= half;
  }
  return low;
}

// Term i adds weights[i] * values[sources[i]] to the gradient of slots[i]. The keys of a bag share
// one source, so a pooled gradient is never expanded to a row a key.
struct Terms {
  Count count;
  Slot* slots = nullptr;
  std::uint32_t* sources = nullptr;  // If null, term i reads values[i].
  float* weights = nullptr;          // If null, ones.
};

// The arrays that a step changes.
struct Trained {
  Target values;
  Target state;
  SlotInfo* infos;
  bool mark;                  // Whether to set SlotInfo::changed.
  bool stochastic;            // How 16-bit values are rounded.
  const std::uint64_t* seed;  // Of this step's rounding.
};

// What changes in a SlotMap with each call. It lives on the device, and starts as zeros.
struct Counts {
  std::uint64_t epoch;      // The latest in which slots were freed.
  std::uint64_t half_life;  // For rank_of.
  std::uint32_t size;
  std::uint32_t vacant;      // Slots on the free list.
  std::uint32_t ranks_fell;  // Set when a Selector must forget what it knows.
  Slot default_slot;
  std::uint32_t erased[chain_count];  // Keys on each erased list.

  // No slot from here on has had a key.
  [[nodiscard]] constexpr std::size_t end() const {
    return std::size_t{first_slot} + size + vacant;
  }
};

struct MapView {
  SlotInfo* infos;
  Slot* free;
  Counts* counts;
};

}  // namespace keyrow
