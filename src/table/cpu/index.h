// The hash index from keys to row numbers.
#pragma once

#include <optional>
#include <span>

#include "keyrow/options.h"
#include "runtime/pages.h"
#include "table/cpu/buckets.h"

namespace keyrow::cpu {

enum class Fate : std::uint8_t;

// The caller hands out the row numbers, so none depends on the salt or the thread count.
class Index {
 public:
  // The padding key is in the index for good, as padding_row, and does not count in its size.
  Index(std::size_t capacity, std::optional<Key> padding_key);

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] std::size_t nbytes() const { return pages_.size(); }

  // Returns the number of absent keys.
  std::size_t find(std::span<const Key> keys, std::span<Row> rows) const;

  // Adds the keys that find() left absent, and fills in their rows. `vacant` and `room` have one
  // element for each. The distinct new keys get the first rows of `vacant` in order of appearance,
  // and are returned at the front of `room`.
  std::span<const Key> insert(std::span<const Key> keys, std::span<Row> rows,
                              std::span<const Row> vacant, std::span<Key> room);

  // The keys must be distinct and present.
  void erase(std::span<const Key> keys) noexcept;

  // Gives back the room of erased keys, and of absent ones that turned out to be duplicates.
  void trim() noexcept;

 private:
  std::size_t insert_in_shares(std::size_t shares, std::span<const Key> keys, std::span<Row> rows,
                               std::span<const Row> vacant, std::span<Key> room,
                               std::span<Fate> fates);
  void rehash(unsigned bits);

  Pages pages_;
  Buckets buckets_;
  unsigned fewest_bits_;
  bool padded_;
  std::size_t size_ = 0;
};

// Numbers a batch's distinct keys from first_row, in order of appearance, and returns them at the
// front of `room`. Unlike a new Index, it works in recycled memory.
std::span<const Key> number_distinct(std::span<const Key> keys, std::optional<Key> padding_key,
                                     std::span<Row> rows, std::span<Key> room);

}  // namespace keyrow::cpu
