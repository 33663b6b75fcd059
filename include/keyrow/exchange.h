// Queries on tables that are sharded by key over several ranks.
#pragma once

#include <memory>

#include "keyrow/collection.h"

namespace keyrow {

// The rank that holds a key. Each rank has one range of a fixed hash, so that after a change in the
// number of ranks each needs only the few old shards that overlap its range.
std::size_t owner_of(Key key, std::size_t ranks);

// Where the messages of these tables are made: on their device, or on the CPU if they have several.
// Messages that come back may be there or in main memory.
Device exchange_device(std::span<const Table* const> tables);

// What a rank gives to an all-to-all: 32-bit words, with a part for each rank in turn.
struct Message {
  std::span<float> words;
  std::shared_ptr<void> owner;
  std::vector<std::size_t> sent;      // The size of each part,
  std::vector<std::size_t> received;  // and of each that will come back.
};

// What a rank sends in a backward pass.
struct GradientMessage {
  Buffer<float> heads;  // In main memory, with equal parts for the ranks. They describe `rows`.
  Message rows;
};

// One rank's side of a forward and a backward pass. Each query's table is this rank's shard. The
// caller moves the messages, in which each distinct key comes once.
class Exchange {
 public:
  // The queries' features and arrays must last until read() returns. Their probes are ignored.
  // Rows and gradients travel as `sent_as`, which all ranks must agree on.
  Exchange(std::span<const Query> queries, std::size_t ranks, bool training,
           Dtype sent_as = Dtype::float32);
  Exchange(Exchange&&) noexcept;
  Exchange& operator=(Exchange&&) noexcept;
  ~Exchange();

  // The number of keys for each rank and table, [ranks, tables].
  [[nodiscard]] Buffer<std::int64_t> counts() const;

  // Given the counts that came back: the keys, each with its number of occurrences.
  Message requests(std::span<const std::int64_t> counts);

  // Looks up what the ranks sent, and gives each key's row and slot. If the lookup fails, the
  // message says so, and read() throws on all ranks.
  Message serve(std::span<const float> requests);

  // Fills the queries' outputs from the rows that came back.
  void read(std::span<const float> rows);

  // Each slot's summed gradient over the number of ranks, for receive_gradients(). `numbers` has
  // each query's place among the tables there. `received` stays empty, because other ranks may have
  // gradients for other tables or none. The queries' tables and probes are ignored, and the
  // gradients of weights are written here.
  [[nodiscard]] GradientMessage gradients(std::span<const Backward> queries,
                                          std::span<const std::uint32_t> numbers) const;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

// Takes any parts of Exchange::gradients, end to end, with heads and rows in one order. They name
// slots, so the owner keeps nothing from the forward pass. A table has a gradient, on all ranks, if
// any rank had one for it.
std::vector<std::optional<Gradient>> receive_gradients(std::span<const Table* const> tables,
                                                       std::span<const float> heads,
                                                       std::span<const float> rows,
                                                       Dtype sent_as = Dtype::float32);

}  // namespace keyrow
