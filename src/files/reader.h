// Reads a file's tensors, and checks them against their checksums.
#pragma once

#include <atomic>

#include "files/blocks.h"
#include "files/header.h"
#include "pipeline/edit.h"
#include "runtime/digest.h"
#include "runtime/error.h"
#include "table/checks.h"
#include "table/stored_state.h"

namespace keyrow::checkpoint {

class Reader {
 public:
  // A file read for serving seems to have no optimizer and no waiting keys.
  Reader(const std::filesystem::path& path, bool serving, const Progress& progress)
      : file_(path),
        header_(serving ? for_serving(decode(file_)) : decode(file_)),
        blocks_(header_.layout.data_bytes, progress) {}

  [[nodiscard]] const CheckpointInfo& info() const { return header_.info; }
  [[nodiscard]] const Tensor& tensor(Column column) const { return header_.layout.tensors[column]; }
  [[nodiscard]] Blocks& blocks() { return blocks_; }
  [[nodiscard]] const InputFile& file() const { return file_; }
  [[nodiscard]] std::size_t start_of(Column column) const {
    return header_.size + tensor(column).offset;
  }

  void require_checkpoint() const {
    if (!info().published) return;
    fail("{:?} is {}, and not a checkpoint; it is for a table from Table.open",
         file_.path().string(), kind_of(info()));
  }

  // For each block, place(offset, scratch, read) must call read(bytes) with where it is to go.
  void read(Column column, const auto& place) {
    const Tensor& whole = tensor(column);
    if (whole.bytes() == 0) return;
    blocks_.each(whole.blocks(), [&](std::size_t block, Blocks::Scratch& scratch) {
      const std::size_t start = whole.block_start(block);
      const std::span room(scratch.bytes.data(), whole.block_start(block + 1) - start);
      place(start, room, [&](std::span<std::byte> bytes) { read_block(column, block, bytes); });
      return room.size();
    });
    check(column);
  }

  // `bytes` has the block's size. They are not to be trusted until check() has passed.
  void read_block(Column column, std::size_t block, std::span<std::byte> bytes) {
    if (bytes.empty()) return;
    file_.read(start_of(column) + tensor(column).block_start(block), bytes);
    checksums_[column] += digest(bytes, block);
    if (const Ftrl* const ftrl = ftrl_of(info().options);
        ftrl != nullptr && column == state && info().version == 1) {
      upgrade_ftrl(bytes, info().dim, *ftrl, info().options.state_dtype);
    }
  }

  // After each block of the tensor was read once.
  void check(Column column) {
    if (checksums_[column].exchange(0) == tensor(column).checksum) return;
    fail("{:?} is damaged: the tensor {} does not match its checksum", file_.path().string(),
         tensor(column).name);
  }

  // The array lasts as long as the reader.
  template <class T>
  std::span<const T> read(Column column) {
    auto& bytes = kept_[column] = Buffer<std::byte>(header_.layout.tensors[column].bytes());
    read(column, [&](std::size_t offset, std::span<std::byte> room, const auto& read_to) {
      read_to({&bytes[offset], room.size()});
    });
    return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
  }

  pipeline::Contents read_history() {
    pipeline::Contents file{.options = info().options,
                            .rows = {.keys = read<Key>(keys),
                                     .step_count = info().step_count,
                                     .usage = {.counters = read<std::uint64_t>(counters),
                                               .last_use = read<std::uint64_t>(last_use),
                                               .filter_flags = read<std::uint8_t>(filter_flags)},
                                     .clock = info().clock,
                                     .waiting_keys = read<Key>(waiting_keys),
                                     .waiting = {.counters = read<std::uint64_t>(waiting_counters),
                                                 .last_use = read<std::uint64_t>(waiting_last_use)},
                                     .keys_seen = info().keys_seen},
                            .erased = read<Key>(erased_keys),
                            .erased_waiting = read<Key>(erased_waiting_keys)};
    check_history(file.options, file.rows);
    return file;
  }

 private:
  static Header for_serving(Header header) {
    header.info.options.optimizer.reset();
    for (const Column column :
         {state, waiting_keys, waiting_counters, waiting_last_use, erased_waiting_keys}) {
      header.layout.data_bytes -= header.layout.tensors[column].bytes();
      header.layout.tensors[column].shape[0] = 0;
    }
    return header;
  }

  InputFile file_;
  Header header_;
  Blocks blocks_;
  std::array<Buffer<std::byte>, column_count> kept_;
  std::array<std::atomic<std::uint64_t>, column_count> checksums_{};
};

}  // namespace keyrow::checkpoint
