#include "table/cpu/store.h"

#include "runtime/parallel.h"
#include "table/cpu/backward.h"
#include "table/cpu/grouping.h"
#include "table/cpu/kernels.h"

namespace keyrow::cpu {
namespace {

Buffer<float> copy_of(const RowArray& array, std::size_t keys) {
  return Buffer<float>(std::span<const float>(array.row(1), keys * array.width()));
}

}  // namespace

Store::Store(const Settings& settings)
    : settings_(settings),
      index_(settings.capacity),
      values_(settings.dim, settings.capacity),
      state_(settings.dim * settings.slots, settings.capacity) {
  kernels();  // An unusable CPU or KEYROW_ISA is reported here, and not from inside a thread.
}

std::size_t Store::nbytes() const {
  return index_.nbytes() + (size() * (values_.width() + state_.width()) * sizeof(float));
}

Buffer<Row> Store::find(std::span<const Key> keys) const {
  Buffer<Row> rows(keys.size());
  index_.find(keys, rows);
  return rows;
}

Buffer<Row> Store::admit(std::span<const Key> keys, bool initialize) {
  Buffer<Row> rows(keys.size());
  const std::size_t absent = index_.find(keys, rows);
  if (absent == 0) return rows;

  const std::size_t old_size = size();
  Buffer<Key> room(absent);
  const auto added = index_.insert(keys, rows, room);
  try {
    values_.reserve(size());
    state_.reserve(size());
  } catch (...) {
    index_.truncate(old_size);
    index_.trim();
    throw;
  }
  index_.trim();

  const Plan plan = plan_for(Operation::fill, settings_.dim);
  parallel_for(initialize ? added.size() : 0, plan.grain, [&](std::size_t begin, std::size_t end) {
    kernels().fill(plan, settings_.draw, settings_.seed, &added[begin], end - begin,
                   values_.row(old_size + 1 + begin));
  });
  return rows;
}

void Store::write(std::span<const Key> keys, const float* from, const RowArray& to,
                  bool initialize) {
  Grouping grouping(keys.size(), to.width(), false);
  const auto rows = admit(keys, initialize);
  grouping.deal({.rows = rows});
  const Plan plan = plan_for(Operation::copy, to.width());
  grouping.each(false, [&](std::size_t, const Groups& groups) {
    std::uint32_t last[512];
    for (std::size_t at = 0; at < groups.rows.size(); at += std::size(last)) {
      const std::size_t count = std::min(std::size(last), groups.rows.size() - at);
      for (std::size_t i = 0; i < count; ++i)
        last[i] = groups.terms.rows[groups.terms.starts[at + i + 1] - 1];
      kernels().copy(plan, from, last, to.row(0), &groups.rows[at], count);
    }
  });
}

void Store::assign(std::span<const Key> keys, const float* values) {
  write(keys, values, values_, false);
}

void Store::update(const Terms& terms, const Step& step) {
  cpu::update(terms, step, settings_.dim, values_.row(0), state_.row(0));
}

void Store::reset_state(std::size_t slots, std::span<const Key> keys, const float* state) {
  RowArray old =
      std::exchange(state_, RowArray(settings_.dim * slots, std::max(size(), settings_.capacity)));
  try {
    write(keys, state, state_, true);
  } catch (...) {
    state_ = std::move(old);
    throw;
  }
  settings_.slots = slots;
}

void Store::replace(std::span<const Key> keys, const float* values, std::uint64_t seed,
                    bool keep_state) {
  Store fresh(settings_);
  fresh.settings_.seed = seed;
  fresh.assign(keys, values);
  if (keep_state) {
    gather(state_.row(0), state_.width(), find(fresh.index_.keys()), fresh.state_.row(1));
  }
  *this = std::move(fresh);
}

Rows Store::export_rows(const ExportOptions& options) const {
  return {.keys = index_.keys(),
          .values = copy_of(values_, options.values ? size() : 0),
          .state = copy_of(state_, options.state ? size() : 0),
          .state_slots = slots()};
}

}  // namespace keyrow::cpu
