// Short forms of table calls.
#pragma once

#include <gtest/gtest.h>

#include <map>

#include "keyrow/table.h"
#include "random.h"

namespace keyrow::test {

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
