// An embedding table keyed by raw 64-bit IDs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "keyrow/checkpoint.h"
#include "keyrow/gradient.h"
#include "keyrow/options.h"
#include "keyrow/rows.h"

namespace keyrow {

// The key of a text ID: XXH3's 64-bit hash of its bytes, the same in each process and release.
Key hash_string(std::string_view text);

// Of Table::lookup and Table::read.
struct LookupOptions {
  bool insert = true;      // If false, nothing is inserted or counted.
  Probe* probe = nullptr;  // Receives what Table::backward needs.
  // If given, what each key adds to its counter in place of 1, for keys with repeats removed.
  std::span<const std::uint32_t> occurrences = {};
};

// Of Table::pool.
struct PoolOptions {
  Pooling mode = Pooling::sum;
  std::optional<std::span<const float>> weights = std::nullopt;  // One a key, for sum only.
  bool insert = true;
  Probe* probe = nullptr;
  bool starts_only = false;  // The offsets leave out the last bag's end.
};

// Which of the large arrays an export copies.
struct ExportOptions {
  bool values = true;
  bool state = true;
};

// `fresh` is the rows that no marking export gave and no restore brought.
enum class Which : std::uint8_t { all, fresh };

// What Table::replace does with more keys than max_rows.
enum class Excess : std::uint8_t { refuse, evict };

// What differs in a copy of a table.
struct CopyOptions {
  std::optional<Dtype> dtype = std::nullopt;
  std::optional<Device> device = std::nullopt;
};

// What a table has done since it was made or its rows were replaced. Repeats count, and padding
// does not.
struct Stats {
  std::uint64_t lookups;            // Keys that were looked up or pooled.
  std::uint64_t hits;               // Those that had a row before the call.
  std::uint64_t cache_hits;         // Hits whose row was on the table's device.
  std::uint64_t inserts;            // Rows that inserting calls made.
  std::uint64_t evictions;          // Rows that had to make way.
  std::uint64_t dropped_gradients;  // Those whose key lost its row between lookup and step.
  std::size_t bytes;                // As nbytes().
};

// Arrays of rows are flat and row-major. Any mix of calls from several threads is safe, and calls
// that change nothing run side by side. A call that throws leaves the table as it was.
//
// The inserting calls are lookup, pool and read with `insert`, assign and restore. Each ticks the
// table's clock, uses its keys, and may evict others.
//
// Lookups of a table with tiers take turns, and its disk's failures are filesystem_errors.
//
// With a table on a GPU, an array may be there or in main memory, except that restore, replace and
// reset_optimizer read main memory only. Results on the GPU are ready in the stream's order.
class Table {
 public:
  explicit Table(std::size_t dim, const TableOptions& options = {});
  Table(const Table&) = delete;
  Table& operator=(const Table&) = delete;
  Table(Table&&) noexcept = default;
  Table& operator=(Table&&) noexcept = default;
  ~Table() = default;

  [[nodiscard]] std::size_t dim() const;
  [[nodiscard]] Device device() const;
  [[nodiscard]] TableOptions options() const;
  [[nodiscard]] bool read_only() const;
  [[nodiscard]] std::size_t size() const;
  // Bytes held by rows, optimizer state, counters and the index, but not those on disk.
  [[nodiscard]] std::size_t nbytes() const;
  [[nodiscard]] std::uint64_t step_count() const;
  [[nodiscard]] Stats stats() const;

  // Makes room for so many rows in all, as the option `capacity` does.
  void reserve(std::size_t rows);

  // Writes each key's row to `out`. A key without one reads as the table's default.
  void lookup(std::span<const Key> keys, std::span<float> out, const LookupOptions& options = {});

  // A lookup that copies nothing: `use` reads the rows in place. It must not call this table.
  void read(std::span<const Key> keys, const std::function<void(const RowSource&)>& use,
            const LookupOptions& options = {});

  // Bag b is keys[offsets[b]] up to keys[offsets[b + 1]]. An empty bag gives zeros.
  void pool(std::span<const Key> keys, std::span<const std::int64_t> offsets, std::span<float> out,
            const PoolOptions& options = {});

  // Starts to bring the keys' rows nearer for a later call, and changes no result. It does nothing
  // unless the table has tiers.
  void prefetch(std::span<const Key> keys);

  // Writes whether each key has a row.
  void contains(std::span<const Key> keys, std::span<bool> out) const;

  // Inserts or overwrites, with no wait for admission. Among duplicates the last wins. Optimizer
  // state stays as it is.
  void assign(std::span<const Key> keys, std::span<const float> values);

  // Each returns the number of rows erased. A waiting key loses its counter.
  std::size_t erase(std::span<const Key> keys);
  std::size_t expire(std::uint64_t calls);  // Erases what the last `calls` inserting calls lacked.

  // One optimizer step. The gradients of duplicate keys are summed, and absent keys are skipped.
  void apply(std::span<const Key> keys, std::span<const float> grads);
  // The same, for what backward() gave.
  void apply(const Gradient& gradient);

  // The table's gradient, given that of a lookup's or pool's output.
  [[nodiscard]] Gradient backward(const Probe& probe, std::span<const float> grads) const;
  // The same, for a gradient that is some columns of a wider array.
  [[nodiscard]] Gradient backward_strided(const Probe& probe, const OutputGradient& grads) const;

  // The gradient of a pool's weights, one value a key. Its rows must be as the pool left them.
  void backward_weights(const Probe& probe, std::span<const float> grads,
                        std::span<float> out) const;

  // Changes settings between steps, and keeps the state. After the first step the new optimizer
  // must keep the same state as the old one.
  void set_optimizer(const Optimizer& optimizer);

  // Starts over with this optimizer. The given keys are inserted if absent, and get the given
  // state, laid out as in Rows. All other state is zero.
  void reset_optimizer(const Optimizer& optimizer, std::uint64_t step_count = 0,
                       std::span<const Key> keys = {}, std::span<const float> state = {});

  // A copy of everything, which neither reads nor sets the marks behind Which::fresh.
  [[nodiscard]] Rows export_rows(const ExportOptions& options = {}) const;
  // A copy of these rows, which then no longer count as fresh.
  Rows export_rows(Which which, const ExportOptions& options = {});

  // As assign, with whichever of state, counters and flags are given. With state, the step count
  // rises to the given one. Clocks and waiting keys are ignored.
  void restore(const RowsView& rows);

  // Makes these the only rows and waiting keys, with their usage and clock, and `seed` the seed of
  // later rows. Keys that stay keep their optimizer state; `rows.state` is ignored. Earlier probes
  // and gradients are refused from here on.
  void replace(const RowsView& rows, std::uint64_t seed, Excess excess = Excess::refuse);
  // The same, for rows with no usage.
  void replace(std::span<const Key> keys, std::span<const float> values, std::uint64_t seed) {
    replace({.keys = keys, .values = values}, seed);
  }

  // A table with the same keys, rows, state, usage and settings, which starts no chain of deltas.
  // It takes little memory beyond its own.
  [[nodiscard]] Table copy(const CopyOptions& options = {}) const;

  // Makes the table as one loaded with read_only is, for good. No other call may run meanwhile.
  void make_read_only();

  // Makes `init` and `seed` those of later rows, and draws each present row again from them.
  void reinitialize(const Initializer& init, std::uint64_t seed);

  // Writes everything, replaces the file atomically, and starts a chain of deltas. Other threads
  // may train meanwhile, and the file holds the moment at which the call began.
  void save(const std::filesystem::path& path, const SaveOptions& options = {});
  // Writes what changed since the chain's last file.
  void save_delta(const std::filesystem::path& path, const Progress& progress = nullptr);

  // Reads a file of save().
  static Table load(const std::filesystem::path& path, const LoadOptions& options = {});
  // The delta must follow the last file that this table loaded or saved, with no change since. A
  // replica takes those of publish_delta, and its readers go on meanwhile.
  void load_delta(const std::filesystem::path& path, const Progress& progress = nullptr);

  // Writes the rows and a ready index for serving, and starts a chain apart from that of save().
  // It replaces the file atomically. Meanwhile calls that change the table wait, and others go on.
  void publish(const std::filesystem::path& path, const PublishOptions& options = {});
  // Writes the rows changed and the keys erased since that chain's last file.
  void publish_delta(const std::filesystem::path& path, const Progress& progress = nullptr);

  // A read-only replica of a published file, which on a CPU is mapped and not read. A copy() of it
  // shares its memory and its stats, and takes deltas apart from it.
  static Table open(const std::filesystem::path& path, Device device = {});
  [[nodiscard]] bool is_replica() const;
  // The last file that this table published, or as a replica took.
  [[nodiscard]] std::optional<Link> published() const;

 private:
  friend Internals;

  std::shared_ptr<TableCore> core_;
};

}  // namespace keyrow
