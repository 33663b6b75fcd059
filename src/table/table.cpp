// Making a table, reading it and editing it. A lookup or pool is a call on a group of one.
#include "keyrow/table.h"

#include <atomic>
#include <filesystem>

#include "pipeline/edit.h"
#include "pipeline/fetch.h"
#include "runtime/digest.h"
#include "table/checks.h"
#include "table/group.h"
#include "table/settings.h"

namespace keyrow {
namespace {

// The rows that `out` has room for, which must be `rows`.
Output dense(std::span<float> out, std::size_t rows, std::size_t dim) {
  check_size("out", out.size(), rows, dim);
  return {out.data(), rows, dim};
}

Query query_for(Table& table, const Feature& feature, const LookupOptions& options) {
  return {&table, {&feature, 1}, std::nullopt, options.insert, options.probe, options.occurrences};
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
  check_trainable(options);
  validate(dim, options);
  TableOptions own = options;
  // Later files go to the same folder, whatever the working directory is by then.
  if (!own.spill.empty()) own.spill = std::filesystem::absolute(own.spill);
  core_ = std::make_shared<TableCore>(dim, own);
}

std::size_t Table::dim() const { return core_->dim; }

Device Table::device() const { return core_->device; }

bool Table::read_only() const { return core_->read_only; }

void Table::make_read_only() { core_->read_only = true; }

TableOptions Table::options() const {
  const std::shared_lock reading(core_->lock);
  return core_->store->latest_options();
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
  return core_->store->status().steps;
}

Stats Table::stats() const {
  const std::shared_lock reading(core_->lock);
  const Store& store = *core_->store;
  std::array<std::uint64_t, tally_count> all{};
  on_device(device(), [&](Queue& queue) {
    queue.wait_for_all();
    store.report_faults();
    queue.launch_one<Loop>(
        ReadTallies{store.tallies(), queue.output(std::span<std::uint64_t>(all))});
  });
  // A lookup on another thread may have added to one of the two only.
  const std::uint64_t hits = all[lookups] - std::min(all[misses], all[lookups]);
  return {all[lookups],  hits,           hits - std::min(all[cache_misses], hits),
          all[inserts],  all[evictions], all[dropped_gradients],
          store.nbytes()};
}

void Table::reserve(std::size_t rows) {
  core_->check_writable();
  const std::unique_lock writing(core_->lock);
  pipeline::reserve(*core_->store, rows - std::min(rows, core_->store->size()));
  core_->store->keys.keep_room_for(rows);
}

void Table::lookup(std::span<const Key> keys, std::span<float> out, const LookupOptions& options) {
  check_batch("keys", keys.size());
  const Feature feature{.keys = keys, .out = dense(out, keys.size(), dim())};
  forward(std::array{query_for(*this, feature, options)});
}

void Table::read(std::span<const Key> keys, const std::function<void(const RowSource&)>& use,
                 const LookupOptions& options) {
  const Feature feature{.keys = keys, .out = {nullptr, keys.size(), dim()}};
  forward_in_place(query_for(*this, feature, options), use);
}

void Table::pool(std::span<const Key> keys, std::span<const std::int64_t> offsets,
                 std::span<float> out, const PoolOptions& options) {
  const std::size_t bags = bag_count(offsets.size(), options.starts_only);
  const Feature feature{
      keys, offsets, options.starts_only, options.weights, {out.data(), bags, dim()}};
  const Query query{this, {&feature, 1}, options.mode, options.insert, options.probe};
  check_query(query, dim());
  check_size("out", out.size(), bags, dim());
  forward({&query, 1});
}

void Table::prefetch(std::span<const Key> keys) {
  check_batch("keys", keys.size());
  if (!core_->tiered) return;
  const std::unique_lock writing(core_->lock);
  on_device(device(), [&](Queue& queue) {
    core_->store->attend(queue);
    pipeline::prefetch(queue, *core_->store, keys);
  });
}

void Table::contains(std::span<const Key> keys, std::span<bool> out) const {
  check_batch("keys", keys.size());
  check_size("out", out.size(), keys.size(), 1);
  const std::shared_lock reading(core_->lock);
  pipeline::contains(*core_->store, keys, out);
}

void Table::assign(std::span<const Key> keys, std::span<const float> values) {
  const RowsView rows{.keys = keys, .values = values};
  check_rows(rows, dim());
  core_->write([&] { pipeline::put(*core_->store, rows); });
}

std::size_t Table::erase(std::span<const Key> keys) {
  check_batch("keys", keys.size());
  std::size_t erased = 0;
  core_->write([&] { erased = pipeline::erase(*core_->store, keys); });
  return erased;
}

std::size_t Table::expire(std::uint64_t calls) {
  std::size_t erased = 0;
  core_->write([&] { erased = pipeline::expire(*core_->store, calls); });
  return erased;
}

}  // namespace keyrow
