// Seeded inputs and short forms of table calls.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>
#include <vector>

#include "keyrow/table.h"

namespace keyrow::test {

using Keys = std::vector<Key>;
using Floats = std::vector<float>;

class Random {
 public:
  explicit Random(std::uint64_t seed) : engine_(seed) {}

  std::size_t below(std::size_t limit) { return engine_() % limit; }

  Keys keys(std::size_t count) {
    Keys out(count);
    for (Key& key : out) key = static_cast<Key>(engine_());
    return out;
  }

  Keys pick(const Keys& from, std::size_t count) {
    Keys out(count);
    for (Key& key : out) key = from[below(1 + below(from.size()))];
    return out;
  }

  Floats floats(std::size_t count) {
    std::normal_distribution<float> normal;
    Floats out(count);
    for (float& value : out) value = normal(engine_);
    return out;
  }

  std::vector<std::int64_t> offsets(std::size_t bags, std::size_t keys) {
    std::vector<std::int64_t> out{0, static_cast<std::int64_t>(keys)};
    while (out.size() <= bags) out.push_back(static_cast<std::int64_t>(below(keys + 1)));
    std::ranges::sort(out);
    return out;
  }

 private:
  std::mt19937_64 engine_;
};

inline Floats lookup(Table& table, const Keys& keys, bool insert = true) {
  Floats out(keys.size() * table.dim());
  table.lookup(keys, out, {.insert = insert});
  return out;
}

// Each key's row, followed by its optimizer state.
inline std::map<Key, Floats> contents(const Table& table) {
  const Rows rows = table.export_rows();
  const std::size_t dim = table.dim();
  const std::size_t state = rows.state_slots * dim;
  std::map<Key, Floats> out;
  for (std::size_t i = 0; i < rows.keys.size(); ++i) {
    Floats row(rows.values.data() + (i * dim), rows.values.data() + ((i + 1) * dim));
    row.insert(row.end(), rows.state.data() + (i * state), rows.state.data() + ((i + 1) * state));
    EXPECT_TRUE(out.emplace(rows.keys[i], row).second)
        << "key " << rows.keys[i] << " is there twice";
  }
  return out;
}

}  // namespace keyrow::test
