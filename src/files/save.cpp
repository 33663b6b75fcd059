// Streams a table, or what changed in it, to a file.
#include "files/blocks.h"
#include "files/header.h"
#include "runtime/digest.h"
#include "table/core.h"

namespace keyrow {
namespace checkpoint {
namespace {

// The slots of a map that go into the file: all, or those changed or used after a clock.
struct Selection {
  std::span<const SlotInfo> infos;
  std::optional<std::uint64_t> since;

  [[nodiscard]] bool has(const SlotInfo& info) const {
    return info.live && (!since || info.changed || info.last_use > *since);
  }

  [[nodiscard]] std::size_t size() const {
    return std::ranges::count_if(infos, [&](const SlotInfo& info) { return has(info); });
  }
};

class Writer {
 public:
  Writer(const std::filesystem::path& path, const CheckpointInfo& info, const Progress& progress)
      : info_(info),
        layout_(info),
        data_start_(encode(info, layout_).size()),
        blocks_(layout_.data_bytes, progress),
        file_(path) {}

  // `first` is keys or waiting_keys, which counters and last_use follow.
  void write_map(Column first, const Selection& selection, const Store* store) {
    const Tensor& tensor = layout_.tensors[first];
    std::vector<std::size_t> starts;
    for (std::size_t row = 0, seen = 0; seen < tensor.rows(); ++row) {
      if (!selection.has(selection.infos[row])) continue;
      if (seen++ == starts.size() * tensor.block_rows) starts.push_back(row);
    }

    blocks_.each(starts.size(), [&](std::size_t block, Blocks::Scratch& scratch) {
      const std::size_t count =
          std::min(tensor.block_rows, tensor.rows() - (block * tensor.block_rows));
      const std::span rows(scratch.rows.data(), count);
      for (std::size_t row = starts[block], found = 0; found < count; ++row) {
        if (selection.has(selection.infos[row])) rows[found++] = static_cast<Slot>(row);
      }
      const auto field = [&](int column, auto read) {
        const std::span out(reinterpret_cast<decltype(read(SlotInfo{}))*>(scratch.bytes.data()),
                            count);
        std::ranges::transform(rows, out.begin(),
                               [&](Slot row) { return read(selection.infos[row]); });
        return write(static_cast<Column>(column), block, std::as_bytes(out));
      };
      std::size_t bytes = field(first, [](const SlotInfo& info) { return info.key; });
      bytes += field(first + 1, [](const SlotInfo& info) { return info.counter; });
      bytes += field(first + 2, [](const SlotInfo& info) { return info.last_use; });
      if (store == nullptr) return bytes;
      bytes += field(filter_flags,
                     [](const SlotInfo& info) { return static_cast<std::uint8_t>(info.filtered); });
      bytes += write(values, block, pipeline::packed(*store, store->values(), rows, scratch.bytes));
      return bytes +
             write(state, block, pipeline::packed(*store, store->state(), rows, scratch.bytes));
    });
  }

  void write_keys(Column column, std::span<const Key> keys) {
    const Tensor& tensor = layout_.tensors[column];
    blocks_.each(tensor.blocks(), [&](std::size_t block, Blocks::Scratch&) {
      const std::size_t start = tensor.block_start(block);
      return write(column, block,
                   std::as_bytes(keys).subspan(start, tensor.block_start(block + 1) - start));
    });
  }

  // Unless `info` came with an id, the contents decide it.
  Link finish() {
    Link& link = info_.link;
    if (link.id == 0) {
      const std::string unnamed = encode(info_, layout_);
      link.id = digest(std::as_bytes(std::span(unnamed))) | 1;
      if (!info_.parent) link.chain = link.id;
    }
    const std::string header = encode(info_, layout_);
    file_.write(0, std::as_bytes(std::span(header)));
    file_.sync();
    blocks_.advance(0);  // The last chance to stop.
    file_.commit();
    return link;
  }

 private:
  std::size_t write(Column column, std::size_t block, std::span<const std::byte> bytes) {
    if (bytes.empty()) return 0;
    Tensor& tensor = layout_.tensors[column];
    std::atomic_ref(tensor.checksum) += digest(bytes, block);
    file_.write(data_start_ + tensor.offset + tensor.block_start(block), bytes);
    return bytes.size();
  }

  CheckpointInfo info_;
  Layout layout_;
  std::size_t data_start_;
  Blocks blocks_;
  OutputFile file_;
};

Link write_file(const TableCore& core, const std::filesystem::path& path, bool delta,
                const Progress& progress) {
  const Store& store = *core.store;
  const auto listed = pipeline::list(store, store.keys);
  const auto queued = pipeline::list(store, store.waiting);
  const auto since = delta ? std::optional(core.chain.value().clock) : std::nullopt;
  const Selection rows{.infos = listed.infos, .since = since};
  const Selection waiting{.infos = queued.infos, .since = since};
  CheckpointInfo info{.dim = core.dim,
                      .options = store.options,
                      .step_count = core.step_count,
                      .clock = store.clock,
                      .rows = delta ? rows.size() : listed.size,
                      .waiting = waiting.size()};
  if (delta) {
    const Link& last = core.chain.value().link;
    info.link = {.chain = last.chain, .sequence = last.sequence + 1};
    info.parent = last.id;
    info.erased = listed.erased.size();
    info.erased_waiting = queued.erased.size();
  } else if (core.equals_last_file() && !core.read_only) {
    info.link = core.chain.value().link;  // So later deltas apply to a merged file too.
  }

  Writer writer(path, info, progress);
  writer.write_map(keys, rows, &store);
  writer.write_map(waiting_keys, waiting, nullptr);
  writer.write_keys(erased_keys, listed.erased);
  writer.write_keys(erased_waiting_keys, queued.erased);
  return writer.finish();
}

// A delta is useless without the files before it.
void check_delta_target(const std::filesystem::path& path, const Link& last) {
  CheckpointInfo there;
  try {
    there = inspect(path);
  } catch (const std::exception&) {
    return;
  }
  if (!there.parent || (there.link.chain == last.chain && there.link.sequence <= last.sequence)) {
    fail("{:?}{}, which a delta cannot replace; give each delta a new name", path.string(),
         there.parent ? " is an earlier delta of this chain" : " is a full checkpoint");
  }
}

}  // namespace
}  // namespace checkpoint

void Table::save(const std::filesystem::path& path, const SaveOptions& options) {
  Link link;
  core_->lock.read_then_write(
      [&] { link = checkpoint::write_file(*core_, path, false, options.progress); },
      [&] {
        if (!options.backup && !core_->read_only) core_->join_chain(link);
      });
}

void Table::save_delta(const std::filesystem::path& path, const Progress& progress) {
  Link link;
  core_->lock.read_then_write(
      [&] {
        core_->check_writable();
        if (!core_->chain) fail<std::logic_error>("a delta needs a base: call save first");
        checkpoint::check_delta_target(path, core_->chain->link);
        link = checkpoint::write_file(*core_, path, true, progress);
      },
      [&] { core_->join_chain(link); });
}

}  // namespace keyrow
