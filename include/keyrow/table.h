// An embedding table keyed by raw 64-bit IDs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "keyrow/buffer.h"
#include "keyrow/gradient.h"
#include "keyrow/initializer.h"
#include "keyrow/optimizer.h"

namespace keyrow {

using Key = std::int64_t;

inline constexpr std::size_t max_dim = 16384;
inline constexpr std::size_t max_table_rows = (std::size_t{1} << 32) - 2;
inline constexpr std::size_t max_batch = (std::size_t{1} << 31) - 1;  // Keys, or bags, in a call.

struct TableOptions {
  std::optional<Optimizer> optimizer = std::nullopt;
  Initializer init = Normal{};
  std::uint64_t seed = 0;
  std::size_t capacity = 0;  // Rows to reserve. The table grows past it.
};

struct LookupOptions {
  bool insert = true;      // If false, an absent key reads as zeros.
  Probe* probe = nullptr;  // Receives what Table::backward needs.
};

struct PoolOptions {
  Pooling mode = Pooling::sum;
  std::optional<std::span<const float>> weights = std::nullopt;  // One a key, for sum only.
  bool insert = true;
  Probe* probe = nullptr;
};

struct ExportOptions {
  bool values = true;
  bool state = true;
};

// One moment's contents of a table, in no set order.
struct Rows {
  Buffer<Key> keys;
  Buffer<float> values;  // [keys, dim]
  Buffer<float> state;   // [keys, state_slots, dim]. AdamW's slots are m, v and with amsgrad max_v.
  std::size_t state_slots = 0;
  std::uint64_t step_count = 0;
};

// Arrays of rows are flat and row-major. Any mix of calls from several threads is safe, and calls
// that change nothing run side by side. A call that throws leaves the table as it was.
class Table {
 public:
  explicit Table(std::size_t dim, const TableOptions& options = {});
  Table(const Table&) = delete;
  Table& operator=(const Table&) = delete;
  Table(Table&&) noexcept;
  Table& operator=(Table&&) noexcept;
  ~Table();

  [[nodiscard]] std::size_t dim() const;
  [[nodiscard]] std::size_t size() const;
  // Bytes held by rows, optimizer state and the index.
  [[nodiscard]] std::size_t nbytes() const;
  [[nodiscard]] std::uint64_t step_count() const;

  void lookup(std::span<const Key> keys, std::span<float> out, const LookupOptions& options = {});

  // Bag b is keys[offsets[b]] up to keys[offsets[b + 1]]. An empty bag gives zeros.
  void pool(std::span<const Key> keys, std::span<const std::int64_t> offsets, std::span<float> out,
            const PoolOptions& options = {});

  void contains(std::span<const Key> keys, std::span<bool> out) const;

  // Inserts or overwrites. Among duplicates the last wins. Optimizer state stays as it is.
  void assign(std::span<const Key> keys, std::span<const float> values);

  // One optimizer step. The gradients of duplicate keys are summed, and absent keys are skipped.
  void apply(std::span<const Key> keys, std::span<const float> grads);
  void apply(const Gradient& gradient);

  // The table's gradient, given that of a lookup's or pool's output.
  [[nodiscard]] Gradient backward(const Probe& probe, std::span<const float> grads) const;

  // The gradient of a pool's weights, one value a key. No row may have changed since the pool.
  void backward_weights(const Probe& probe, std::span<const float> grads,
                        std::span<float> out) const;

  // Changes settings between steps, and keeps the state. After the first step the new optimizer
  // must keep the same state as the old one.
  void set_optimizer(const Optimizer& optimizer);

  // Starts over with this optimizer. The given keys are inserted if absent, and get the given
  // state, laid out as in Rows. All other state is zero.
  void reset_optimizer(const Optimizer& optimizer, std::uint64_t step_count = 0,
                       std::span<const Key> keys = {}, std::span<const float> state = {});

  [[nodiscard]] Rows export_rows(const ExportOptions& options = {}) const;

  // Makes these the only rows, and `seed` the seed of later ones. Keys that stay keep their
  // optimizer state. Earlier probes and gradients are refused from here on.
  void replace(std::span<const Key> keys, std::span<const float> values, std::uint64_t seed);

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace keyrow
