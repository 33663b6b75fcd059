// Writes published files and their deltas, from a table or from the files of its shards.
#include <cstring>
#include <numeric>

#include "files/perfect_hash.h"
#include "files/reader.h"
#include "files/writer.h"
#include "keyrow/share.h"
#include "table/codec.h"
#include "table/core.h"
#include "table/fields.h"
#include "table/settings.h"

namespace keyrow {
namespace checkpoint {
namespace {

using Path = std::filesystem::path;

// What goes into a file.
struct Entries {
  std::span<const Key> keys;
  std::span<const Key> erased;
  // Writes the rows of the keys with these numbers, as the file stores them. Threads share it.
  std::function<void(std::span<const std::uint32_t> numbers, Target out)> fetch;
};

// All that a reader needs to know.
TableOptions published_options(const TableOptions& table, Dtype dtype) {
  return {.dtype = dtype,
          .padding_key = table.padding_key,
          .default_value = table.default_value,
          .default_key = table.default_key};
}

// name(i) tells which row the i-th is.
void convert(std::span<const float> rows, std::size_t dim, Target out, const auto& name) {
  // A quantised row's range must be a float32 too.
  const float limit = out.dtype == Dtype::float16 ? 65504 : 0x1p126F;
  const auto is_past = [limit](float x) { return !(std::abs(x) <= limit); };
  if ((is_quantised(out.dtype) || out.dtype == Dtype::float16) &&
      std::ranges::count_if(rows, is_past) != 0) {
    const auto past = std::ranges::find_if(rows, is_past);
    fail("{} has the value {:g}, which {} cannot hold; publish the table as float32",
         name(static_cast<std::size_t>(past - rows.begin()) / dim), *past, name_of(out.dtype));
  }
  on_device({}, [&](Queue& queue) {
    queue.launch_one<Move>(
        Copy{.count = {rows.size() / dim}, .dim = dim, .from = {rows.data(), dim}, .to = out});
  });
}

void write_rows(Writer& writer, const CheckpointInfo& info, const Entries& source,
                std::span<const std::uint32_t> order) {
  const Tensor& tensor = writer.tensor(values);
  const std::size_t keyless = tensor.rows() - order.size();
  writer.blocks().each(tensor.blocks(), [&](std::size_t block, Blocks::Scratch& scratch) {
    const Dtype dtype = info.options.dtype;
    const Target out{scratch.bytes.data(), stride_of(dtype, info.dim), dtype};
    const std::size_t skipped = block == 0 ? keyless : 0;
    if (skipped != 0) {
      std::vector<float> rows(keyless * info.dim);
      std::fill_n(rows.begin(), info.dim, static_cast<float>(info.options.default_value));
      convert(rows, info.dim, out, [](std::size_t) { return "default"; });
    }
    const std::size_t first = block * tensor.block_rows;
    const std::size_t count = std::min(tensor.block_rows, tensor.rows() - first);
    source.fetch(order.subspan(first + skipped - keyless, count - skipped), out.from_row(skipped));
    return writer.write(values, block, std::span(scratch.bytes).first(count * tensor.row_bytes()));
  });
}

Link write_published(const Path& path, CheckpointInfo info, const Entries& source,
                     const Progress& progress) {
  info.version = published_version;
  info.published = true;
  info.rows = source.keys.size();
  info.erased = source.erased.size();
  check_room(0, info.rows);
  BuiltHash built =
      info.parent ? BuiltHash{.order = Buffer<std::uint32_t>(info.rows)} : build_hash(source.keys);
  if (info.parent) std::ranges::iota(built.order, 0U);
  info.salt = built.salt;

  Writer writer(path, info, progress);
  const Tensor& listed = writer.tensor(keys);
  writer.blocks().each(listed.blocks(), [&](std::size_t block, Blocks::Scratch& scratch) {
    const auto rest = std::span(built.order).subspan(block * listed.block_rows);
    const std::span out(reinterpret_cast<Key*>(scratch.bytes.data()),
                        std::min(listed.block_rows, rest.size()));
    for (std::size_t i = 0; i < out.size(); ++i) out[i] = source.keys[rest[i]];
    return writer.write(keys, block, std::as_bytes(out));
  });
  writer.write_whole(erased_keys, std::as_bytes(source.erased));
  writer.write_whole(starts, std::as_bytes(std::span(built.starts)));
  writer.write_whole(pilots, std::as_bytes(std::span(built.pilots)));
  writer.write_whole(padding, std::array<std::byte, Arena::alignment>{});
  write_rows(writer, info, source, built.order);
  return writer.finish();
}

// Rows that keep their type keep their bits.
void fetch_rows(const Store& store, std::span<const Slot> slots, Target out,
                const pipeline::Listing& listing) {
  if (out.dtype == store.options.dtype) return pipeline::gather(store, slots, {out});
  Buffer<float> rows(slots.size() * store.dim);
  pipeline::gather(store, slots, {Target{rows.data(), store.dim}});
  convert(rows, store.dim, out, [&](std::size_t i) {
    return formatted("the row of key {}", listing.infos[slots[i]].key);
  });
}

Publication write_table(const TableCore& core, const Path& path, std::optional<Dtype> dtype,
                        bool delta, const Progress& progress) {
  const Store& store = *core.store;
  const std::uint64_t steps = store.status().steps;
  CheckpointInfo info{.dim = core.dim, .step_count = steps};
  if (delta) {
    if (core.is_replica)
      fail<std::logic_error>(
          "a replica has no changes of its own; pass on the deltas that it takes");
    if (!store.publication) fail<std::logic_error>("a delta needs a base: call publish first");
    follow(info, store.publication->link);
    dtype = store.publication->dtype;
  }
  info.options = published_options(store.options, dtype.value_or(store.options.dtype));
  validate(info.dim, info.options);
  // So later deltas apply to a merged file too.
  if (store.replica && info.options.dtype == store.options.dtype)
    info.link = store.publication.value().link;

  const auto listing = pipeline::list(store, store.keys, publications);
  const Buffer<Slot> slots =
      listing.slots(delta ? pipeline::Only::unpublished : pipeline::Only::live);
  const Buffer<Key> listed = listing.keys(slots);
  const auto fetch = [&](std::span<const std::uint32_t> numbers, Target out) {
    Buffer<Slot> own(numbers.size());
    std::ranges::transform(numbers, own.begin(), [&](std::uint32_t i) { return slots[i]; });
    fetch_rows(store, own, out, listing);
  };
  const Entries source{listed, listing.erased.first(delta ? listing.erased.size() : 0), fetch};
  return {write_published(path, info, source, progress), info.options.dtype};
}

void go_on_from(TableCore& core, const Publication& last) {
  if (core.store->replica) return;
  pipeline::mark_saved(*core.store, publications);
  core.store->publication = last;
}

// A published file lacks most of a checkpoint, so a slip of the name must not cost one.
void check_spares_checkpoint(const Path& path) {
  const auto there = header_at(path);
  if (!there || there->published) return;
  fail("{:?} is {}, which a published file cannot replace; give it another name", path.string(),
       kind_of(*there));
}

void publish(TableCore& core, const Path& path, std::optional<Dtype> dtype, bool delta,
             const Progress& progress) {
  check_spares_checkpoint(path);
  Publication written{};
  core.lock.read_then_write(
      [&] {
        if (const auto& last = core.store->publication; delta && last)
          check_delta_target(path, last->link);
        written = write_table(core, path, dtype, delta, progress);
      },
      [&] { go_on_from(core, written); });
}

}  // namespace
}  // namespace checkpoint

void Table::publish(const std::filesystem::path& path, const PublishOptions& options) {
  checkpoint::publish(*core_, path, options.dtype, false, options.progress);
}

void Table::publish_delta(const std::filesystem::path& path, const Progress& progress) {
  checkpoint::publish(*core_, path, std::nullopt, true, progress);
}

void publish_share(const Table& shard, const std::filesystem::path& path, bool delta,
                   const PublishOptions& options) {
  TableCore& core = *Internals::core(shard);
  const std::shared_lock reading(core.lock);
  checkpoint::write_table(core, path, options.dtype, delta, options.progress);
}

void join_shares(std::span<const std::filesystem::path> files, const std::filesystem::path& path,
                 const Progress& progress) {
  using namespace checkpoint;
  if (files.empty()) fail("files is empty; give the file of each shard");
  CheckpointInfo info = inspect(files[0]);
  std::vector<Key> all;
  std::vector<Key> erased;
  std::vector<std::shared_ptr<const std::byte>> rows;
  std::vector<std::uint32_t> firsts;
  for (const Path& file : files) {
    const CheckpointInfo own = verify(file);
    if (!own.published || own.dim != info.dim || own.options.dtype != info.options.dtype ||
        own.parent != info.parent) {
      fail("{:?} and {:?} are not published shares of one table", files[0].string(), file.string());
    }
    Reader reader(file, false, nullptr);
    firsts.push_back(static_cast<std::uint32_t>(all.size()));
    all.append_range(reader.read<Key>(keys));
    erased.append_range(reader.read<Key>(erased_keys));
    const auto mapped = reader.file().map();
    const std::size_t keyless = reader.tensor(values).rows() - own.rows;
    rows.emplace_back(mapped, mapped.get() + reader.start_of(values) +
                                  (keyless * reader.tensor(values).row_bytes()));
    info.step_count = std::max(info.step_count, own.step_count);
  }
  info.link.id = 0;
  check_spares_checkpoint(path);
  if (info.parent) check_delta_target(path, {info.link.chain, info.link.sequence - 1});
  if (!info.parent) info.link = {};

  const auto fetch = [&](std::span<const std::uint32_t> numbers, Target out) {
    const std::size_t bytes = out.stride * size_of(out.dtype);
    for (std::size_t i = 0; i < numbers.size(); ++i) {
      const std::size_t file = segment_of(numbers[i], firsts.data(), firsts.size());
      std::memcpy(out.from_row(i).data, rows[file].get() + ((numbers[i] - firsts[file]) * bytes),
                  bytes);
    }
  };
  write_published(path, info, {all, erased, fetch}, progress);
}

void follow_joined(Table& shard, const std::filesystem::path& path) {
  const CheckpointInfo info = inspect(path);
  if (!info.published || info.dim != shard.dim()) {
    fail("{:?} was not published from this table", path.string());
  }
  TableCore& core = *Internals::core(shard);
  const std::unique_lock writing(core.lock);
  checkpoint::go_on_from(core, {info.link, info.options.dtype});
}

}  // namespace keyrow
