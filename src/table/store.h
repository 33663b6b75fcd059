// A table's contents on one device: its keys, their rows and the optimizer's state.
#pragma once

#include <vector>

#include "keyrow/table.h"
#include "table/formulas/first_value.h"
#include "table/operands.h"

namespace keyrow {

// What a forward call leaves for its backward pass. Each device adds its arrays, as it does to
// Gradient::Part.
struct Reading {
  std::size_t keys = 0;
  std::size_t outputs = 0;
  bool weighted = false;
  std::uint64_t numbering = 0;  // Which table's row numbers it has.
  std::uint64_t epoch = 0;      // Which keys those rows belonged to.
  std::uint64_t version = 0;    // Which values they held.
};

struct Gradient::Part {};

// Gradients share parts, so a shared part is never changed.
using Parts = std::span<const std::shared_ptr<Gradient::Part>>;

// A table's keys, or those that wait for admission, in main memory.
struct Listing {
  std::span<const RowInfo> infos;  // Of each row so far, the free ones too.
  // Keys of the chain's last file since removed, even if they came back.
  std::span<const Key> erased;
  std::size_t size;
  std::shared_ptr<void> owner;

  // The live rows for which wanted(info) holds, in order.
  [[nodiscard]] std::vector<Row> select(const auto& wanted) const {
    std::vector<Row> rows;
    for (std::size_t row = first_row; row < infos.size(); ++row) {
      if (infos[row].live && wanted(infos[row])) rows.push_back(static_cast<Row>(row));
    }
    return rows;
  }

  [[nodiscard]] std::vector<Key> keys_of_last_file() const {
    std::vector<Key> keys(erased.begin(), erased.end());
    for (const RowInfo& info : infos) {
      if (info.live && info.saved) keys.push_back(info.key);
    }
    return keys;
  }
};

enum class List : std::uint8_t { rows, waiting };
enum class Matrix : std::uint8_t { values, state };

struct RosterSettings {
  std::size_t capacity = 0;
  std::optional<std::size_t> limit;
  Eviction eviction = Eviction::lru;
  std::optional<Key> padding_key;
};

RosterSettings roster_settings(const TableOptions& options, List which);

struct Stepping {
  std::uint64_t t;  // From 1.
  bool mark;        // Whether to mark the rows changed.
};

// What a file holds. Arrays are in main memory.
struct Overlay {
  TableOptions options;  // Of which the optimizer and the seed may differ from the store's.
  RowsView rows;         // Without values and state.
  std::span<const Key> erased;
  std::span<const Key> erased_waiting;
  Source values = {};  // Each is one row a key, or null.
  Source state = {};
  std::function<void()> fill = nullptr;  // In their place. If it throws, the store must be dropped.
};

// The caller locks, and checks all arguments that it can without reading an array. A call that
// throws changes nothing.
class Store {
 public:
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;
  virtual ~Store() = default;

  [[nodiscard]] std::size_t dim() const { return dim_; }
  [[nodiscard]] const TableOptions& options() const { return options_; }
  [[nodiscard]] std::uint64_t clock() const { return clock_; }
  // Changes when a row that keeps its key gets other values.
  [[nodiscard]] std::uint64_t version() const { return version_; }
  [[nodiscard]] virtual std::size_t size() const = 0;
  [[nodiscard]] virtual std::size_t nbytes() const = 0;

  // Each of these three changes nothing unless `options.insert`. The result is for `options.probe`.
  using Use = std::function<void(const RowSource&)>;
  virtual std::shared_ptr<Reading> read(std::span<const Key> keys, const Use& use,
                                        const LookupOptions& options) = 0;
  virtual std::shared_ptr<Reading> lookup(std::span<const Key> keys, std::span<float> out,
                                          const LookupOptions& options) = 0;
  virtual std::shared_ptr<Reading> pool(std::span<const Key> keys,
                                        std::span<const std::int64_t> offsets, std::span<float> out,
                                        const PoolOptions& options) = 0;
  virtual void contains(std::span<const Key> keys, std::span<bool> out) const = 0;

  // Writes the values, and whichever of state and usage are given.
  virtual void put(const RowsView& rows) = 0;
  virtual std::size_t erase(std::span<const Key> keys) = 0;
  virtual std::size_t expire(std::uint64_t calls) = 0;

  [[nodiscard]] virtual std::shared_ptr<Gradient::Part> backward(const Reading& reading,
                                                                 OutputGradient grads) const = 0;
  // Returns false, with nothing written, if one of the rows has since lost its key.
  virtual bool backward_weights(const Reading& reading, std::span<const float> grads,
                                std::span<float> out) const = 0;
  [[nodiscard]] virtual std::shared_ptr<Gradient::Part> coalesce(Parts parts) const = 0;
  // Of a coalesced part, which is first replaced by a copy if it is shared.
  virtual std::span<float> own_values(std::shared_ptr<Gradient::Part>& part) const = 0;

  virtual void update(std::span<const Key> keys, std::span<const float> grads, Stepping step) = 0;
  virtual void update(Parts parts, Stepping step) = 0;
  // The new optimizer must keep the same state.
  void set_optimizer(const Optimizer& optimizer) noexcept { options_.optimizer = optimizer; }
  virtual void reset_state(const Optimizer& optimizer, std::span<const Key> keys,
                           std::span<const float> state) = 0;

  // The rest moves contents to and from main memory. Threads may share the const calls and fill().

  [[nodiscard]] virtual Listing list(List which) const = 0;
  virtual void gather(Matrix which, std::span<const Row> rows, std::span<float> out) const = 0;
  // The ascending `rows` as they are stored, in `scratch` unless they lie so already.
  virtual std::span<const std::byte> packed(Matrix which, std::span<const Row> rows,
                                            std::span<std::byte> scratch) const = 0;
  virtual void mark_exported(std::span<const Row> rows) = 0;
  virtual void mark_saved() = 0;

  // Takes the contents over as they are, with no tick, admission or eviction.
  virtual void overlay(const Overlay& file) = 0;
  // For Overlay::fill on an empty store, which numbers distinct keys in order. Has `write` make the
  // bytes from `offset` on: as many as `scratch` has, in it or in place.
  using Write = std::function<void(std::span<std::byte>)>;
  virtual void fill(Matrix which, std::size_t offset, std::span<std::byte> scratch,
                    const Write& write) = 0;
  // Makes this store, fresh from overlay(), the next in the chain of `old`, which is of its kind.
  // Keys that both have keep their state, and waiting keys past their limit go.
  virtual void succeed(const Store& old) = 0;

 protected:
  Store(std::size_t dim, const TableOptions& options);

  [[nodiscard]] Trained trained(Target values, Target state, RowInfo* infos, Stepping step) const;
  // The settings and the clock.
  void take_over(const Overlay& file) noexcept;

  std::size_t dim_;
  TableOptions options_;
  Draw draw_;
  std::uint64_t clock_ = 0;
  std::uint64_t version_ = 0;
};

// On the device that the options name.
std::unique_ptr<Store> make_store(std::size_t dim, const TableOptions& options);

namespace cuda {
std::unique_ptr<Store> make_store(std::size_t dim, const TableOptions& options);
}

}  // namespace keyrow
