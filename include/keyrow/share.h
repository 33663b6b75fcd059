// The files of a table that lies in shards: loading them on any number of ranks, and publishing.
#pragma once

#include "keyrow/table.h"

namespace keyrow {

// What load_share gives.
struct Share {
  Table table;
  std::size_t rows;  // That the files hold for this rank. Those past max_rows were evicted.
};

// A table of those keys in `files` that `rank` of `ranks` owns, read a block at a time. Its seed
// and optimizer are the files', and its other options the given ones. It starts no chain of deltas.
Share load_share(std::span<const std::filesystem::path> files, std::size_t dim,
                 TableOptions options, std::size_t rank = 0, std::size_t ranks = 1,
                 const Progress& progress = nullptr);

// Shards publish one table, or one delta, in three steps. No shard may change meanwhile, and a
// failure before the last step leaves their chain as it was.
//
// Each shard writes a file of its own. A delta has the dtype of its chain.
void publish_share(const Table& shard, const std::filesystem::path& path, bool delta,
                   const PublishOptions& options = {});
// One process joins those into the file that replicas take.
void join_shares(std::span<const std::filesystem::path> files, const std::filesystem::path& path,
                 const Progress& progress = nullptr);
// Each shard makes that the last file of its chain.
void follow_joined(Table& shard, const std::filesystem::path& path);

}  // namespace keyrow
