// Making a table, reading it and editing it: checks and locking, on any device.
#include "keyrow/table.h"

#include <atomic>

#include "runtime/digest.h"
#include "table/checks.h"
#include "table/core.h"
#include "table/cpu/forward.h"
#include "table/settings.h"

namespace keyrow {
namespace {

Rows export_where(const TableCore& core, std::span<const Row> rows, const ExportOptions& options) {
  Rows out = core.store.export_rows(rows, options);
  out.step_count = core.step_count;
  return out;
}

}  // namespace

Key hash_string(std::string_view text) {
  return static_cast<Key>(digest(std::as_bytes(std::span(text))));
}

std::uint64_t TableCore::next_numbering() {
  static std::atomic<std::uint64_t> count;
  return ++count;
}

Table::Table(std::size_t dim, const TableOptions& options) {
  validate(dim, options);
  core_ = std::make_shared<TableCore>(dim, options);
}

std::size_t Table::dim() const { return core_->dim; }

bool Table::read_only() const { return core_->read_only; }

TableOptions Table::options() const {
  const std::shared_lock reading(core_->lock);
  return core_->store.options();
}

std::size_t Table::size() const {
  const std::shared_lock reading(core_->lock);
  return core_->store.roster().size();
}

std::size_t Table::nbytes() const {
  const std::shared_lock reading(core_->lock);
  return core_->store.nbytes();
}

std::uint64_t Table::step_count() const {
  const std::shared_lock reading(core_->lock);
  return core_->step_count;
}

void Table::lookup(std::span<const Key> keys, std::span<float> out, const LookupOptions& options) {
  check_batch("keys", keys.size());
  check_size("out", out.size(), keys.size(), dim());
  read(
      keys,
      [&](const RowSource& from) {
        cpu::gather({.data = from.values, .dtype = from.dtype}, dim(), from.rows, {out.data()});
      },
      options);
}

void Table::read(std::span<const Key> keys, const std::function<void(const RowSource&)>& use,
                 const LookupOptions& options) {
  check_batch("keys", keys.size());
  if (!options.occurrences.empty())
    check_size("occurrences", options.occurrences.size(), keys.size(), 1);
  const auto reading = std::make_shared<Reading>(dim());
  core_->read(keys, options, *reading, [&] {
    const cpu::Store& store = core_->store;
    use({.values = store.values().row(0).data,
         .dtype = store.values().dtype(),
         .row_count = store.roster().infos().size(),
         .rows = reading->rows});
  });
  if (options.probe != nullptr) options.probe->reading_ = reading;
}

void Table::pool(std::span<const Key> keys, std::span<const std::int64_t> offsets,
                 std::span<float> out, const PoolOptions& options) {
  check_batch("keys", keys.size());
  const auto reading = std::make_shared<Reading>(dim(), keys.size(), offsets, options,
                                                 options.probe != nullptr, core_->padded);
  check_size("out", out.size(), reading->outputs(), dim());
  core_->read(keys, {.insert = options.insert}, *reading,
              [&] { reading->read(core_->store.values().row(0), out.data()); });
  if (options.probe != nullptr) options.probe->reading_ = reading;
}

void Table::contains(std::span<const Key> keys, std::span<bool> out) const {
  check_batch("keys", keys.size());
  check_size("out", out.size(), keys.size(), 1);
  const std::shared_lock reading(core_->lock);
  std::ranges::transform(core_->store.roster().find(keys), out.begin(),
                         [](Row row) { return row >= first_row; });
}

void Table::assign(std::span<const Key> keys, std::span<const float> values) {
  const RowsView rows{.keys = keys, .values = values};
  check_rows(rows, dim());
  core_->write([&] { core_->store.put(rows); });
}

std::size_t Table::erase(std::span<const Key> keys) {
  check_batch("keys", keys.size());
  std::size_t erased = 0;
  core_->write([&] { erased = core_->store.erase(keys); });
  return erased;
}

std::size_t Table::expire(std::uint64_t calls) {
  std::size_t erased = 0;
  core_->write([&] { erased = core_->store.expire(calls); });
  return erased;
}

Rows Table::export_rows(const ExportOptions& options) const {
  const std::shared_lock reading(core_->lock);
  const auto all = core_->store.roster().select([](const RowInfo&) { return true; });
  return export_where(*core_, all, options);
}

Rows Table::export_rows(Which which, const ExportOptions& options) {
  const cpu::Roster& roster = core_->store.roster();
  std::vector<Row> rows;
  Rows out;
  core_->lock.read_then_write(
      [&] {
        rows = roster.select(
            [&](const RowInfo& info) { return which == Which::all || !info.exported; });
        out = export_where(*core_, rows, options);
      },
      [&] {
        for (const Row row : rows) roster.infos()[row].exported = 1;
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
    const TableOptions& options = core_->store.options();
    check_no_padding(options, rows.keys);
    if (!rows.state.empty()) {
      check_size("state", rows.state.size(), rows.keys.size(), core_->store.state().width());
    }
    core_->store.put(rows);
    if (!rows.state.empty()) core_->step_count = std::max(core_->step_count, rows.step_count);
  });
}

void Table::replace(const RowsView& rows, std::uint64_t seed) {
  check_rows(rows, dim());
  core_->write([&] {
    core_->store.replace(rows, seed);
    core_->numbering = TableCore::next_numbering();
  });
}

}  // namespace keyrow
