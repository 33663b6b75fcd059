// Loads a table that was saved as shards, one checkpoint each, on any number of ranks.
#pragma once

#include "keyrow/table.h"

namespace keyrow {

struct Share {
  Table table;
  std::size_t rows;  // That the files hold for this rank. Those past max_rows were evicted.
};

// A table of those keys in `files` that `rank` of `ranks` owns, read a block at a time. Its seed
// and optimizer are the files', and its other options the given ones. It starts no chain of deltas.
Share load_share(std::span<const std::filesystem::path> files, std::size_t dim,
                 TableOptions options, std::size_t rank = 0, std::size_t ranks = 1,
                 const Progress& progress = nullptr);

}  // namespace keyrow
