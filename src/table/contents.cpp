// Moves a table's contents out and in as arrays, with their history, on any device.
#include "pipeline/edit.h"
#include "pipeline/replica.h"
#include "table/checks.h"
#include "table/core.h"
#include "table/settings.h"
#include "table/stored_state.h"

namespace keyrow {
namespace {

// A copy holds only so much of a table's contents beside the two tables.
constexpr std::size_t copy_rows = std::size_t{1} << 16;
constexpr std::size_t copy_bytes = std::size_t{4} << 20;

// Also lists the exported rows in `slots`.
Rows export_from(const TableCore& core, Which which, const ExportOptions& options,
                 Buffer<Slot>& slots) {
  const Store& store = *core.store;
  const auto listing = pipeline::list(store, store.keys);
  slots = listing.slots(which == Which::fresh ? pipeline::Only::fresh : pipeline::Only::live);
  const std::size_t state_width = store.state().stride;
  const auto waiting = pipeline::list(store, store.waiting);
  const Buffer<Slot> waiting_slots = waiting.slots();
  const Status now = store.status();
  const StateLayout layout = state_layout(store.options);
  Rows out{.keys = listing.keys(slots),
           .values = Buffer<float>(options.values ? slots.size() * core.dim : 0),
           .state = Buffer<float>(options.state ? slots.size() * state_width : 0),
           .state_slots = layout.slots.size(),
           .step_count = now.steps,
           .state_columns = layout.columns(core.dim),
           .usage = listing.usage(slots),
           .clock = now.clock,
           .waiting_keys = waiting.keys(waiting_slots),
           .waiting = waiting.usage(waiting_slots),
           .keys_seen = now.keys_seen};
  pipeline::gather(store, slots,
                   {{{out.values.data(), core.dim}, {out.state.data(), state_width}}});
  from_stored(out.state, core.dim, store.options);
  return out;
}

// Loads the keys of one of a store's maps into another store, a few at a time.
void copy_map(const Store& from, const SlotMap& map, Store& to) {
  const pipeline::Records records(from, map);
  const std::size_t row_bytes = std::max(from.dim * sizeof(float), from.arrays[1].row_bytes());
  const std::size_t most = std::min(copy_rows, copy_bytes / row_bytes);
  Buffer<std::byte> values(std::min(most, records.size()) * row_bytes);
  Buffer<std::byte> state(from.state_is_zero ? 0 : values.size());
  for (std::size_t at = 0; at < records.end(); at += most) {
    const auto listing = records.window(at, most);
    Buffer<Slot> slots = listing.slots();
    const Buffer<Key> keys = listing.keys(slots);
    const auto usage = listing.usage(slots);
    for (Slot& slot : slots) slot += static_cast<Slot>(at);
    pipeline::Contents part{.options = to.options};
    if (&map == &from.waiting) {
      part.rows = {.waiting_keys = keys, .waiting = usage.view()};
    } else {
      part.rows = {.keys = keys, .usage = usage.view()};
      if (is_quantised(from.options.dtype)) {
        pipeline::gather(from, slots, {Target{values.data(), from.dim}});
        part.values = {values.data()};
      } else {
        const auto rows = pipeline::packed(from, slots, {values, state});
        part.values = {.data = rows[0].data(), .dtype = from.values().dtype};
        part.state = {.data = rows[1].data(), .dtype = from.state().dtype};
      }
    }
    pipeline::load(to, part);
  }
}

}  // namespace

Rows Table::export_rows(const ExportOptions& options) const {
  const std::shared_lock reading(core_->lock);
  Buffer<Slot> slots;
  return export_from(*core_, Which::all, options, slots);
}

Rows Table::export_rows(Which which, const ExportOptions& options) {
  Buffer<Slot> slots;
  Rows out;
  core_->lock.read_then_write([&] { out = export_from(*core_, which, options, slots); },
                              [&] {
                                if (!is_replica()) pipeline::mark_exported(*core_->store, slots);
                              });
  out.usage.exported = {};  // So that a table which restores them counts none as fresh.
  return out;
}

void Table::restore(const RowsView& given) {
  check_rows(given, dim());
  RowsView rows = given;
  rows.usage.last_use = {};
  const std::vector<std::uint8_t> ones(rows.usage.exported.empty() ? rows.keys.size() : 0, 1);
  if (!ones.empty()) rows.usage.exported = ones;
  core_->write([&] {
    const TableOptions& options = core_->store->options;
    check_no_padding(options, rows.keys);
    if (!rows.state.empty()) {
      check_size("state", rows.state.size(), rows.keys.size(), state_layout(options).width(dim()));
    }
    if (rows.state.empty()) return pipeline::put(*core_->store, rows);
    pipeline::put(*core_->store, rows, std::max(core_->store->status().steps, rows.step_count));
  });
}

void Table::replace(const RowsView& rows, std::uint64_t seed, Excess excess) {
  check_rows(rows, dim());
  const auto no_saves = core_->lock.exclude_saves();
  core_->write([&] {
    core_->store->check_not_held("get other rows");
    if (core_->tiered) core_->store->cache->backing->check_usable();
    pipeline::Contents contents{
        .options = core_->store->latest_options(), .rows = rows, .values = {rows.values.data()}};
    contents.options.seed = seed;
    contents.rows.step_count = core_->store->status().steps;
    check_history(contents.options, rows);
    std::unique_ptr<Store> fresh = make_store(dim(), contents.options);
    pipeline::load_first(*fresh, contents);
    const std::size_t limit = contents.options.max_rows.value_or(max_table_rows);
    if (excess == Excess::refuse && fresh->size() > limit) {
      fail("keys has {} distinct keys, and max_rows is {}", fresh->size(), limit);
    }
    pipeline::evict_excess(*fresh);
    pipeline::succeed(*fresh, *core_->store);
    core_->store = std::move(fresh);
    core_->numbering = TableCore::next_numbering();
  });
}

Table Table::copy(const CopyOptions& changes) const {
  const std::shared_lock reading(core_->lock);
  const Store& from = *core_->store;
  TableOptions options = from.latest_options();
  options.dtype = changes.dtype.value_or(options.dtype);
  options.device = changes.device.value_or(options.device);
  const bool shares =
      is_replica() && options.dtype == from.options.dtype && options.device == device();
  if (is_replica() && !shares && is_quantised(options.dtype)) {
    fail(
        "a copy cannot quantise or move quantised rows; publish them, and open the file on that "
        "device");
  }
  Table other(dim(), shares ? TableOptions{.padding_key = options.padding_key, .device = device()}
                            : options);
  Store& to = *other.core_->store;
  if (shares) {
    Replica::install(from.replica, to);
    to.publication = from.publication;
    to.tally_with(from);
    other.core_->is_replica = true;
  } else {
    pipeline::reserve(to, from.size());
    copy_map(from, from.keys, to);
    copy_map(from, from.waiting, to);
  }
  pipeline::set_status(to, from.status());
  other.core_->read_only = core_->read_only;
  return other;
}

void Table::reinitialize(const Initializer& init, std::uint64_t seed) {
  core_->write([&] {
    TableOptions options = core_->store->options;
    options.init = init;
    validate(dim(), options);
    pipeline::redraw(*core_->store, init, seed);
  });
}

}  // namespace keyrow
