// The tier behind a cache. It keeps a record for each slot: the values, and then the state.
#pragma once

#include "pipeline/queue.h"

namespace keyrow {

struct RecordLayout {
  // Both parts are aligned for a GPU's widest loads.
  RecordLayout(std::size_t value_bytes, std::size_t state_bytes)
      : offsets{0, (value_bytes + 15) / 16 * 16},
        bytes(offsets[1] + ((state_bytes + 15) / 16 * 16)) {}

  std::array<std::size_t, 2> offsets;
  std::size_t bytes;
};

// A list of slots goes with an array that has a record for each, and absent_slot is passed over.
// The device must be done with those records. Threads may share the const calls.
class Backing {
 public:
  explicit Backing(const RecordLayout& records) : layout(records) {}
  Backing(const Backing&) = delete;
  Backing& operator=(const Backing&) = delete;
  virtual ~Backing() = default;

  // Of main memory.
  [[nodiscard]] virtual std::size_t nbytes() const = 0;
  // Throws if this process cannot use it.
  virtual void check_usable() const {}
  // Makes room for the slots below `end`. It may submit.
  virtual void reserve(Queue& queue, std::size_t end) = 0;

  // Set if the device's jobs can reach the records themselves.
  [[nodiscard]] virtual std::optional<RecordsView> mapped() const { return std::nullopt; }
  // False only if the slot's record was never written. Such a one reads as anything.
  [[nodiscard]] virtual bool holds(Slot slot) const = 0;

  virtual void read(std::span<const Slot> slots, std::byte* records) const = 0;
  // The slots are distinct. If it throws, each has its old record or its new one.
  virtual void write(std::span<const Slot> slots, const std::byte* records) = 0;

  // Starts to read what a later fetch() will need.
  virtual void read_ahead(std::span<const Slot> /*slots*/) {}
  // As read(), for rows that go into the cache.
  virtual void fetch(std::span<const Slot> slots, std::byte* records) { read(slots, records); }

  const RecordLayout layout;
};

// In main memory that a GPU can reach.
std::unique_ptr<Backing> make_pinned(const RecordLayout& layout);
// In a scratch file in this folder.
std::unique_ptr<Backing> make_spill(const std::string& folder, const RecordLayout& layout);

}  // namespace keyrow
