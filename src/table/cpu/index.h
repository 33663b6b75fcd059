// The hash index from keys to row numbers.
#pragma once

#include <span>

#include "keyrow/table.h"
#include "runtime/pages.h"
#include "table/cpu/buckets.h"

namespace keyrow::cpu {

// Rows are numbered from 1 in order of first appearance, whatever the salt or the thread count.
class Index {
 public:
  explicit Index(std::size_t capacity);

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] std::size_t nbytes() const { return pages_.size(); }

  // Returns the number of absent keys.
  std::size_t find(std::span<const Key> keys, std::span<Row> rows) const;

  // Adds the keys that find() left absent, and fills in their rows. `room` has one element for
  // each. Returns the distinct new keys, in row order, at its front.
  std::span<const Key> insert(std::span<const Key> keys, std::span<Row> rows, std::span<Key> room);

  // Takes back the latest insertions, down to this size.
  void truncate(std::size_t size) noexcept;

  // Gives back the room that insert() made for keys which turned out to be duplicates.
  void trim() noexcept;

  // In row order.
  [[nodiscard]] Buffer<Key> keys() const;

 private:
  void rehash(unsigned bits);

  Pages pages_;
  Buckets buckets_;
  unsigned fewest_bits_;
  std::size_t size_ = 0;
};

}  // namespace keyrow::cpu
