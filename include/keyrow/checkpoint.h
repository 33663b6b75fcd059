// What the file operations of a table take, and looking into files. docs/checkpoints.md has the
// format.
//
// A file that is foreign, damaged or out of place throws std::invalid_argument. What the system
// refuses throws std::filesystem::filesystem_error.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>

#include "keyrow/options.h"

namespace keyrow {

// The latest format. A file is written in the earliest one that can hold its table.
inline constexpr std::uint64_t checkpoint_version = 2;
// That of published files, which have a format of their own.
inline constexpr std::uint64_t published_version = 1;

// Hears of the bytes of one file done so far, from one thread at a time. It may throw to stop the
// call, and must not use the table.
using Progress = std::function<void(std::uint64_t done, std::uint64_t total)>;

// Of Table::save.
struct SaveOptions {
  bool backup = false;  // Leaves the chain of deltas alone.
  Progress progress = nullptr;
};

// Of Table::load.
struct LoadOptions {
  bool read_only = false;  // For serving: no optimizer state, and only deltas change the table.
  Progress progress = nullptr;
  // As in TableOptions.
  Device device = {};
  std::optional<std::size_t> cache_rows = std::nullopt;
  std::string spill = {};
};

// Of Table::publish.
struct PublishOptions {
  std::optional<Dtype> dtype = std::nullopt;  // By default the table's.
  Progress progress = nullptr;
};

// A place in a chain of files.
struct Link {
  std::uint64_t chain = 0;     // The id of the chain's first file.
  std::uint64_t sequence = 0;  // Deltas since that file.
  std::uint64_t id = 0;        // Names the table's contents at this place.
};

// What a file's header says.
struct CheckpointInfo {
  std::uint64_t version = checkpoint_version;
  bool published = false;  // Whether publish or publish_delta wrote it.
  std::uint64_t salt = 0;  // Of a published file's index.
  Link link;
  std::optional<std::uint64_t> parent;  // Set for a delta: the id that it follows.

  std::size_t dim = 0;
  TableOptions options;
  std::uint64_t step_count = 0;
  std::uint64_t clock = 0;
  std::uint64_t keys_seen = 0;  // As in Rows.

  // Keys in this file.
  std::size_t rows = 0;
  std::size_t waiting = 0;
  std::size_t erased = 0;
  std::size_t erased_waiting = 0;
};

// Reads and checks the header alone.
CheckpointInfo inspect(const std::filesystem::path& path);

// Also checks each byte against its checksum, in little memory, and a published file's index.
CheckpointInfo verify(const std::filesystem::path& path, const Progress& progress = nullptr);

}  // namespace keyrow
