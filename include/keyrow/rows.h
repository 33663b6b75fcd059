// A table's contents as plain arrays.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "keyrow/buffer.h"
#include "keyrow/options.h"

namespace keyrow {

// An array that the caller owns.
template <class T>
using View = std::span<const T>;

// What a table knows of its keys beside their rows. Each array has one element a key.
template <template <class> class Array>
struct BasicUsage {
  Array<std::uint64_t> counters;     // Occurrences in inserting lookups.
  Array<std::uint64_t> last_use;     // The clock of the last inserting call that held the key.
  Array<std::uint8_t> filter_flags;  // Ascend's filter flag, which keyrow only carries.
  Array<std::uint8_t> exported;      // Whether Which::fresh passes over the row.

  [[nodiscard]] BasicUsage<View> view() const {
    return {counters, last_use, filter_flags, exported};
  }
};

// Rows to bring into a table. Each array but `keys` and `values` may be empty.
struct RowsView {
  View<Key> keys;
  View<float> values;
  View<float> state;
  std::uint64_t step_count = 0;
  BasicUsage<View> usage;

  std::uint64_t clock = 0;
  View<Key> waiting_keys;
  BasicUsage<View> waiting;
  std::uint64_t keys_seen = 0;
};

// One moment's contents of a table, in no set order.
struct Rows {
  Buffer<Key> keys;
  Buffer<float> values;  // [keys, dim]
  Buffer<float> state;   // [keys, state_slots, state_columns], as state_layout() describes it.
  std::size_t state_slots = 0;
  std::uint64_t step_count = 0;
  std::size_t state_columns = 0;
  BasicUsage<Buffer> usage;

  std::uint64_t clock = 0;   // Inserting calls so far.
  Buffer<Key> waiting_keys;  // Seen, and not yet admitted.
  BasicUsage<Buffer> waiting;
  std::uint64_t keys_seen = 0;  // In those calls, under LFU. It sets how fast counts fade.

  [[nodiscard]] RowsView view() const {
    return {keys,  values,       state,          step_count, usage.view(),
            clock, waiting_keys, waiting.view(), keys_seen};
  }
};

// The rows behind a batch of keys, where they lie: key i's starts at element rows[i] * dim.
// Quantised rows are laid out as in a published file. Both arrays are on the table's device.
struct RowSource {
  const void* values;
  Dtype dtype;
  std::size_t row_count;
  std::span<const std::uint32_t> rows;
};

}  // namespace keyrow
