// Moves a table's contents out and in as arrays, with their history, on any device.
#include "table/checks.h"
#include "table/core.h"
#include "table/settings.h"
#include "table/stored_state.h"

namespace keyrow {
namespace {

bool any_row(const RowInfo&) { return true; }

void copy_usage(const Listing& listing, std::span<const Row> rows, Buffer<Key>& keys,
                BasicUsage<Buffer>& usage) {
  const std::size_t n = rows.size();
  keys = Buffer<Key>(n);
  usage = {Buffer<std::uint64_t>(n), Buffer<std::uint64_t>(n), Buffer<std::uint8_t>(n),
           Buffer<std::uint8_t>(n)};
  for (std::size_t i = 0; i < n; ++i) {
    const RowInfo& info = listing.infos[rows[i]];
    keys[i] = info.key;
    usage.counters[i] = info.counter;
    usage.last_use[i] = info.last_use;
    usage.filter_flags[i] = info.filtered;
    usage.exported[i] = info.exported;
  }
}

// Also lists the exported rows in `rows`.
Rows export_from(const TableCore& core, Which which, const ExportOptions& options,
                 std::vector<Row>& rows) {
  const Store& store = *core.store;
  const Listing listing = store.list(List::rows);
  rows = listing.select([&](const RowInfo& info) { return which == Which::all || !info.exported; });
  const auto copy_of = [&](Matrix matrix, std::size_t width) {
    Buffer<float> copy(rows.size() * width);
    if (!copy.empty()) store.gather(matrix, rows, copy);
    return copy;
  };
  const StateLayout layout = state_layout(store.options());
  Rows out{.values = copy_of(Matrix::values, options.values ? core.dim : 0),
           .state = copy_of(Matrix::state, options.state ? layout.width(core.dim) : 0),
           .state_slots = layout.slots.size(),
           .step_count = core.step_count,
           .state_columns = layout.columns(core.dim),
           .clock = store.clock()};
  from_stored(out.state, core.dim, store.options());
  copy_usage(listing, rows, out.keys, out.usage);
  const Listing waiting = store.list(List::waiting);
  copy_usage(waiting, waiting.select(any_row), out.waiting_keys, out.waiting);
  return out;
}

}  // namespace

Rows Table::export_rows(const ExportOptions& options) const {
  const std::shared_lock reading(core_->lock);
  std::vector<Row> rows;
  return export_from(*core_, Which::all, options, rows);
}

Rows Table::export_rows(Which which, const ExportOptions& options) {
  std::vector<Row> rows;
  Rows out;
  core_->lock.read_then_write([&] { out = export_from(*core_, which, options, rows); },
                              [&] { core_->store->mark_exported(rows); });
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
    const TableOptions& options = core_->store->options();
    check_no_padding(options, rows.keys);
    if (!rows.state.empty()) {
      check_size("state", rows.state.size(), rows.keys.size(), state_layout(options).width(dim()));
    }
    core_->store->put(rows);
    if (!rows.state.empty()) core_->step_count = std::max(core_->step_count, rows.step_count);
  });
}

void Table::replace(const RowsView& rows, std::uint64_t seed) {
  check_rows(rows, dim());
  core_->write([&] {
    Overlay contents{
        .options = core_->store->options(), .rows = rows, .values = {rows.values.data()}};
    contents.options.seed = seed;
    check_history(contents.options, rows);
    std::unique_ptr<Store> fresh = make_store(dim(), contents.options);
    fresh->overlay(contents);
    if (const auto limit = contents.options.max_rows; limit && fresh->size() > *limit) {
      fail("keys has {} distinct keys, and max_rows is {}", fresh->size(), *limit);
    }
    fresh->succeed(*core_->store);
    core_->store = std::move(fresh);
    core_->numbering = TableCore::next_numbering();
  });
}

}  // namespace keyrow
