// Reads files into tables, and checks them.
#include <numeric>

#include "files/open.h"
#include "pipeline/records.h"
#include "table/settings.h"

namespace keyrow {
namespace checkpoint {
namespace {

void check_follows(const TableCore& core, const std::filesystem::path& path,
                   const CheckpointInfo& delta) {
  if (!delta.parent) {
    fail("{:?} is a full checkpoint and not a delta; open it with load", path.string());
  }
  const TableOptions& options = core.store->options;
  if (!core.chain || core.chain->link.chain != delta.link.chain || core.dim != delta.dim ||
      options.padding_key != delta.options.padding_key || options.dtype != delta.options.dtype ||
      options.state_dtype != delta.options.state_dtype) {
    fail("{:?} is a delta of another base than this table's", path.string());
  }
  check_next(path, delta, core.chain->link);
  if (!core.equals_last_file()) {
    fail(
        "{:?} does not apply, because the table has changed since its last file. An inserting "
        "lookup is a change: load a replica with read_only",
        path.string());
  }
}

// The store has the file's keys, in their order.
void read_arrays(Reader& reader, Store& store) {
  const auto into = [&](Target array) {
    return [&store, array](auto... block) { pipeline::fill(store, array, block...); };
  };
  reader.read(values, into(store.values()));
  reader.read(state, into(store.state()));
}

// So has a tiered one. Its records need a block of each of the two tensors.
void read_records(Reader& reader, Store& store) {
  const Tensor& whole = reader.tensor(values);
  std::mutex mutex;
  const auto read_block = [&](std::size_t block, Blocks::Scratch& scratch) {
    const std::size_t first = block * whole.block_rows;
    const std::span slots(scratch.rows.data(), std::min(whole.block_rows, whole.rows() - first));
    std::ranges::iota(slots, static_cast<Slot>(first_slot + first));
    const std::span own_values(scratch.bytes.data(), slots.size() * whole.row_bytes());
    Buffer<std::byte> own_state(slots.size() * store.arrays[1].row_bytes());
    reader.read_block(values, block, own_values);
    reader.read_block(state, block, own_state);
    const std::scoped_lock alone(mutex);
    pipeline::write_records(store, slots, pipeline::as_stored(store, {own_values, own_state}));
    return own_values.size() + own_state.size();
  };
  reader.blocks().each(whole.blocks(), read_block, block_bytes);
  reader.check(values);
  if (reader.tensor(state).bytes() != 0) reader.check(state);
}

}  // namespace
}  // namespace checkpoint

CheckpointInfo inspect(const std::filesystem::path& path) {
  return checkpoint::decode(checkpoint::InputFile(path)).info;
}

CheckpointInfo verify(const std::filesystem::path& path, const Progress& progress) {
  checkpoint::Reader reader(path, false, progress);
  for (int column = 0; column < checkpoint::column_count; ++column) {
    reader.read(static_cast<checkpoint::Column>(column),
                [](std::size_t, std::span<std::byte> room, const auto& read_to) { read_to(room); });
  }
  if (reader.info().published && !reader.info().parent) checkpoint::verify_index(reader);
  return reader.info();
}

Table Table::load(const std::filesystem::path& path, const LoadOptions& options) {
  checkpoint::Reader reader(path, options.read_only, options.progress);
  reader.require_checkpoint();
  const CheckpointInfo& info = reader.info();
  if (info.parent) fail("{:?} is a delta; load its base first", path.string());

  TableOptions settings = info.options;
  settings.device = options.device;
  settings.cache_rows = options.cache_rows;
  settings.spill = options.spill;
  Table table(info.dim, settings);
  TableCore& core = *table.core_;
  Store& store = *core.store;
  pipeline::load_first(store, reader.read_history());
  if (store.size() != info.rows) fail("{:?} is damaged: it has a key twice", path.string());
  store.cache ? checkpoint::read_records(reader, store) : checkpoint::read_arrays(reader, store);
  store.state_is_zero = false;
  pipeline::follow_default_key(store);
  core.read_only = options.read_only;
  core.join_chain(info.link);
  return table;
}

void Table::load_delta(const std::filesystem::path& path, const Progress& progress) {
  if (is_replica()) return checkpoint::load_published_delta(*core_, path, progress);
  checkpoint::Reader reader(path, read_only(), progress);
  reader.require_checkpoint();
  const CheckpointInfo& info = reader.info();
  {
    const std::shared_lock reading(core_->lock);
    checkpoint::check_follows(*core_, path, info);
  }
  // All is read and checked first, so a bad file changes nothing and lookups wait only briefly.
  pipeline::Contents file = reader.read_history();
  file.values = {.data = reader.read<std::byte>(checkpoint::values).data(),
                 .dtype = info.options.dtype};
  file.state = {.data = reader.read<std::byte>(checkpoint::state).data(),
                .dtype = stored_state_dtype(info.options)};

  const auto no_saves = core_->lock.exclude_saves();
  const std::unique_lock writing(core_->lock);
  checkpoint::check_follows(*core_, path, info);
  pipeline::load(*core_->store, file);
  core_->join_chain(info.link);
}

}  // namespace keyrow
