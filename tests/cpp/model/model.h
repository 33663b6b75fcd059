// A table as docs/tables.md describes it: two std::maps.
#pragma once

#include <map>

#include "formulas.h"
#include "keyrow/table.h"

namespace keyrow::test {

struct Entry {
  Doubles values;
  Doubles state;
  std::uint64_t counter = 0;
  std::uint64_t last_use = 0;
  bool filtered = false;
  bool exported = false;

  // Sums of gradients, or empty. They go with the entry, as an erased key's must.
  Doubles now;
  Doubles pending;
  // If not 0, the table has rounded these numbers, in sums of terms as large as this.
  double magnitude = 0;
};

struct Model {
  Model(std::size_t width, const TableOptions& given);

  [[nodiscard]] bool fits(std::span<const Key> keys) const;
  [[nodiscard]] Doubles read(Key key) const;

  // An inserting call. Without `counts` it counts nothing, and admits each key.
  void insert(std::span<const Key> keys, std::optional<std::span<const std::uint32_t>> counts);
  std::size_t erase(const std::function<bool(Key, const Entry&)>& doomed);
  void add_gradient(Doubles Entry::* sum, Key key, const Doubles& gradient);
  void step(Doubles Entry::* sum);
  void reset_optimizer(const Optimizer& optimizer);
  void reseed(std::uint64_t seed);
  Doubles first_values(Key key);

  // Throws std::runtime_error at the first difference. Rounded numbers must be near the model's,
  // which then takes them over. So errors do not add up, and all else must match to the bit.
  void compare(const Table& table);
  void compare_replica(const Table& replica) const;

  std::size_t dim;
  TableOptions options;
  std::map<Key, Entry> rows;
  std::map<Key, Entry> waiting;
  std::uint64_t clock = 0;
  std::uint64_t keys_seen = 0;
  std::uint64_t step_count = 0;

 private:
  Table first_values_{1};  // They depend on the seed and the key alone, so any table has them.
};

}  // namespace keyrow::test
