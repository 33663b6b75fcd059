// What is chosen when a table is made, and the limits of each table.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "keyrow/device.h"
#include "keyrow/initializer.h"
#include "keyrow/optimizer.h"

namespace keyrow {

// Any 64 bits. No key is reserved.
using Key = std::int64_t;

// The longest row.
inline constexpr std::size_t max_dim = 16384;
// The most rows in one table.
inline constexpr std::size_t max_table_rows = (std::size_t{1} << 32) - 2;
inline constexpr std::size_t max_batch = (std::size_t{1} << 31) - 1;  // Keys, or bags, in a call.

// How numbers are stored. Arithmetic, arguments and results are always float32.
// The last three are quantised, with a scale for each row. Only published tables have those.
enum class Dtype : std::uint8_t { float32, float16, bfloat16, float8, int8, int4 };

// Whether each row has a scale.
constexpr bool is_quantised(Dtype dtype) { return dtype >= Dtype::float8; }

// Of an element. Quantised rows are measured in bytes.
constexpr std::size_t size_of(Dtype dtype) {
  return dtype == Dtype::float32 ? 4 : is_quantised(dtype) ? 1 : 2;
}

// How a step's result becomes a 16-bit row. To nearest, a step under half the spacing is lost.
enum class Rounding : std::uint8_t { stochastic, nearest };

// Which row goes first: the least recently used, or the one with the lowest counter.
enum class Eviction : std::uint8_t { lru, lfu };

// What is chosen when a table is made.
struct TableOptions {
  std::optional<Optimizer> optimizer = std::nullopt;
  Initializer init = Normal{};
  std::uint64_t seed = 0;
  std::size_t capacity = 0;  // Rows to reserve. The table grows past it.

  Dtype dtype = Dtype::float32;
  Dtype state_dtype = Dtype::float32;
  Rounding rounding = Rounding::stochastic;

  std::optional<std::size_t> max_rows = std::nullopt;
  Eviction eviction = Eviction::lru;
  std::uint64_t admit_after = 1;  // Sightings before a key gets a row.
  // Keys that may wait for a row. By default 2^22, or with max_rows the larger of 4 max_rows and
  // 2^16. Past it, the least recently seen lose their counters.
  std::optional<std::size_t> max_waiting = std::nullopt;

  std::optional<Key> padding_key = std::nullopt;  // Reads as zeros, and is left out of pooling.
  double default_value = 0;                       // What an absent key reads as,
  std::optional<Key> default_key = std::nullopt;  // unless this key has a row.

  // Where the rows live. No file stores these three, and no result depends on them.
  Device device = {};
  // The rows that stay on the device. The others go to `spill`, or from a GPU to main memory.
  std::optional<std::size_t> cache_rows = std::nullopt;
  std::string spill = {};  // A folder for scratch files. It needs cache_rows.
};

}  // namespace keyrow
