#include "table/cpu/store.h"

#include <cstring>

#include "table/cpu/kernels.h"
#include "table/cpu/reading.h"
#include "table/settings.h"

namespace keyrow::cpu {

Store::Store(std::size_t dim, const TableOptions& options)
    : keyrow::Store(dim, options),
      roster_(roster_settings(options, List::rows)),
      waiting_(roster_settings(options, List::waiting)),
      values_(dim, options.dtype, first_row + options.capacity),
      state_(state_for(options)) {
  kernels();  // An unusable CPU or KEYROW_ISA is reported here, and not from inside a thread.
  fill_absent_row();
}

RowArray Store::state_for(const TableOptions& options) const {
  return {state_layout(options).width(dim()), stored_state_dtype(options),
          std::max(roster_.infos().size(), first_row + options_.capacity)};
}

std::size_t Store::nbytes() const {
  const std::size_t rows = roster_.infos().size() - first_row;
  return roster_.nbytes() + waiting_.nbytes() + (rows * (values_.row_bytes() + state_.row_bytes()));
}

void Store::fill_absent_row() noexcept {
  float row[max_dim];
  std::fill_n(row, dim(), static_cast<float>(options_.default_value));
  kernels().copy(plan_for(Operation::copy, dim()), {row}, nullptr, values_.row(0), &absent_row, 1);
}

// absent_row is a copy of the default key's row, so readers need not look that key up.
void Store::follow_default_key() noexcept {
  if (!options_.default_key) return;
  const Row before = default_row_;
  roster_.find({&*options_.default_key, 1}, {&default_row_, 1});
  if (default_row_ != absent_row) {
    std::memcpy(values_.row(absent_row).data, values_.row(default_row_).data, values_.row_bytes());
  } else if (before != absent_row) {
    fill_absent_row();
  }
  version_ += static_cast<unsigned>(default_row_ != before);
}

bool Store::probe(std::span<const Key> keys, const LookupOptions& options, Reading& reading,
                  float* out) {
  if (!options.insert) reading.rows = roster_.find(keys);
  const bool all_new =
      options.insert && find_or_insert(keys, options.occurrences, reading.rows, out);
  reading.epoch = roster_.epoch();
  reading.version = version_;
  return all_new;
}

std::shared_ptr<keyrow::Reading> Store::read(std::span<const Key> keys, const Use& use,
                                             const LookupOptions& options) {
  auto reading = std::make_shared<Reading>(dim_, keys.size());
  probe(keys, options, *reading);
  use({.values = values_.row(0).data,
       .dtype = values_.dtype(),
       .row_count = roster_.infos().size(),
       .rows = reading->rows});
  return reading;
}

std::shared_ptr<keyrow::Reading> Store::lookup(std::span<const Key> keys, std::span<float> out,
                                               const LookupOptions& options) {
  auto reading = std::make_shared<Reading>(dim_, keys.size());
  if (!probe(keys, options, *reading, out.data())) reading->read(values_.row(0), out.data());
  return reading;
}

std::shared_ptr<keyrow::Reading> Store::pool(std::span<const Key> keys,
                                             std::span<const std::int64_t> offsets,
                                             std::span<float> out, const PoolOptions& options) {
  auto reading =
      std::make_shared<Reading>(dim_, keys.size(), offsets, options, options.probe != nullptr,
                                options_.padding_key.has_value());
  probe(keys, {.insert = options.insert}, *reading);
  reading->read(values_.row(0), out.data());
  return reading;
}

void Store::contains(std::span<const Key> keys, std::span<bool> out) const {
  std::ranges::transform(roster_.find(keys), out.begin(), [](Row row) { return row >= first_row; });
}

std::size_t Store::erase(std::span<const Key> keys) {
  const auto rows = roster_.find(keys);
  const auto seats = waiting_.find(keys.first(waiting_.size() != 0 ? keys.size() : 0));
  return remove(rows, seats);
}

std::size_t Store::expire(std::uint64_t calls) {
  const auto unused = [&](const RowInfo& info) { return has_expired(info, clock_, calls); };
  return remove(list(List::rows).select(unused), list(List::waiting).select(unused));
}

std::size_t Store::remove(std::span<const Row> rows, std::span<const Row> seats) {
  roster_.make_room(rows.size());
  waiting_.make_room(seats.size());
  waiting_.remove(seats);
  const std::size_t removed = roster_.remove(rows);
  follow_default_key();
  return removed;
}

}  // namespace keyrow::cpu
