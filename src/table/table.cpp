// Making a table, reading it and editing it: checks and locking, on any device.
#include "keyrow/table.h"

#include <atomic>

#include "runtime/digest.h"
#include "table/checks.h"
#include "table/core.h"
#include "table/settings.h"

namespace keyrow {
namespace {

void check_lookup(std::span<const Key> keys, const LookupOptions& options) {
  check_batch("keys", keys.size());
  if (!options.occurrences.empty())
    check_size("occurrences", options.occurrences.size(), keys.size(), 1);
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

Device Table::device() const { return core_->device; }

bool Table::read_only() const { return core_->read_only; }

TableOptions Table::options() const {
  const std::shared_lock reading(core_->lock);
  return core_->store->options();
}

std::size_t Table::size() const {
  const std::shared_lock reading(core_->lock);
  return core_->store->size();
}

std::size_t Table::nbytes() const {
  const std::shared_lock reading(core_->lock);
  return core_->store->nbytes();
}

std::uint64_t Table::step_count() const {
  const std::shared_lock reading(core_->lock);
  return core_->step_count;
}

void Table::lookup(std::span<const Key> keys, std::span<float> out, const LookupOptions& options) {
  check_lookup(keys, options);
  check_size("out", out.size(), keys.size(), dim());
  auto reading =
      core_->read(options, [&](const auto& as) { return core_->store->lookup(keys, out, as); });
  if (options.probe != nullptr) options.probe->reading_ = std::move(reading);
}

void Table::read(std::span<const Key> keys, const std::function<void(const RowSource&)>& use,
                 const LookupOptions& options) {
  check_lookup(keys, options);
  auto reading =
      core_->read(options, [&](const auto& as) { return core_->store->read(keys, use, as); });
  if (options.probe != nullptr) options.probe->reading_ = std::move(reading);
}

void Table::pool(std::span<const Key> keys, std::span<const std::int64_t> offsets,
                 std::span<float> out, const PoolOptions& options) {
  check_batch("keys", keys.size());
  check_size("out", out.size(), check_pooling(options, offsets.size(), keys.size()), dim());
  auto reading = core_->read(
      options, [&](const auto& as) { return core_->store->pool(keys, offsets, out, as); });
  if (options.probe != nullptr) options.probe->reading_ = std::move(reading);
}

void Table::contains(std::span<const Key> keys, std::span<bool> out) const {
  check_batch("keys", keys.size());
  check_size("out", out.size(), keys.size(), 1);
  const std::shared_lock reading(core_->lock);
  core_->store->contains(keys, out);
}

void Table::assign(std::span<const Key> keys, std::span<const float> values) {
  const RowsView rows{.keys = keys, .values = values};
  check_rows(rows, dim());
  core_->write([&] { core_->store->put(rows); });
}

std::size_t Table::erase(std::span<const Key> keys) {
  check_batch("keys", keys.size());
  std::size_t erased = 0;
  core_->write([&] { erased = core_->store->erase(keys); });
  return erased;
}

std::size_t Table::expire(std::uint64_t calls) {
  std::size_t erased = 0;
  core_->write([&] { erased = core_->store->expire(calls); });
  return erased;
}

}  // namespace keyrow
