// Queries on tables that are sharded by key over several ranks.
#pragma once

#include <memory>

#include "keyrow/collection.h"

namespace keyrow {

// The rank that holds a key. Each rank has one range of a fixed hash, so that after a change in the
// number of ranks each needs only the few old shards that overlap its range.
std::size_t owner_of(Key key, std::size_t ranks);

// One rank's side of a forward and a backward pass. Each query's table is this rank's shard.
//
// The caller moves the messages, each with one all-to-all. A message has a part for each rank in
// turn, and in that a part for each table. Each distinct key is in it once.
class Exchange {
 public:
  // The queries' features and arrays must last until read() returns. Their probes are ignored.
  Exchange(std::span<const Query> queries, std::size_t ranks, bool training);
  Exchange(Exchange&&) noexcept;
  Exchange& operator=(Exchange&&) noexcept;
  ~Exchange();

  // Message 1: the number of keys in each part, [ranks, tables].
  [[nodiscard]] Buffer<std::int64_t> counts() const;

  // Message 2: for each key, its two halves and its number of occurrences.
  [[nodiscard]] Buffer<std::uint32_t> requests() const;

  // Looks up what the ranks sent, in one call a table. Message 3: a row for each request.
  Buffer<float> serve(std::span<const std::int64_t> counts,
                      std::span<const std::uint32_t> requests);

  // Fills the queries' outputs from the rows that came back.
  void read(std::span<const float> rows);

  // Message 4: a rank's part has a float for each table, which tells whether it has a gradient, and
  // then the summed gradient of each key over the number of ranks. There is one entry for each
  // query, whose table and probe are ignored. The gradients of weights need no message, and are
  // written here.
  [[nodiscard]] Buffer<float> gradients(std::span<const Backward> queries) const;

  // The gradient of each of this rank's shards, unless no rank had one for that table.
  [[nodiscard]] std::vector<std::optional<Gradient>> backward(
      std::span<const float> gradients) const;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace keyrow
