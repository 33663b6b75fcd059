// Making a GPU's store, reading it and erasing from it.
#include "table/cuda/store.h"

#include "table/checks.h"
#include "table/cuda/kernels/segments.h"
#include "table/cuda/lanes.h"
#include "table/settings.h"

namespace keyrow::cuda {
namespace {

// Offsets on the GPU are checked there, by the call's confirm().
Array<std::uint32_t> take_offsets(Call& call, std::span<const std::int64_t> offsets,
                                  std::size_t keys, bool starts_only) {
  const std::size_t bags = bag_count(offsets.size(), starts_only);
  const auto starts = call.take<std::uint32_t>(bags + 1);
  if (offsets.empty() || !call.is_on_gpu(offsets.data())) {
    call.copy(starts.data(), checked_offsets(offsets, keys, starts_only).data(), starts.size);
    return starts;
  }
  const auto bad = call.take<std::uint32_t>(1);
  call.clear(bad.data(), 1);
  call.launch(starts.size,
              TakeOffsets{offsets.data(), bags, starts_only, keys, starts.data(), bad.data()});
  call.check(bad.data(), [=, &call](std::uint32_t refused) {
    if (refused == 0) return;
    Buffer<std::int64_t> copy(offsets.size());
    call.copy(copy.data(), offsets.data(), copy.size());
    checked_offsets(copy, keys, starts_only);
    fail("offsets changed during the call");
  });
  return starts;
}

}  // namespace

std::unique_ptr<keyrow::Store> make_store(std::size_t dim, const TableOptions& options) {
  Call call(options.device);
  return std::make_unique<Store>(call, dim, options);
}

Store::Store(Call& call, std::size_t dim, const TableOptions& options)
    : keyrow::Store(dim, options),
      roster_(call, roster_settings(options, List::rows)),
      waiting_(call, roster_settings(options, List::waiting)),
      values_{dim, options.dtype} {
  values_.reserve(call, {first_row + options.capacity});
  call.clear(values_.bytes.data(), first_row * values_.row_bytes());
  state_ = state_for(call, options);
  follow_default_key(call, 0);
  close(call);
}

RowArray Store::state_for(Call& call, const TableOptions& options) const {
  RowArray state{state_layout(options).width(dim_), stored_state_dtype(options)};
  state.reserve(call, {values_.rows()});
  call.clear(state.bytes.data(), state.bytes.size);
  return state;
}

std::size_t Store::size() const {
  Call call(options_.device);
  return roster_.size(call);
}

std::size_t Store::nbytes() const {
  return roster_.nbytes() + waiting_.nbytes() + values_.bytes.size + state_.bytes.size;
}

void Store::follow_default_key(Call& call, std::uint64_t epoch) {
  call.launch(dim_, FollowDefault{.roster = roster_.view(),
                                  .keyed = options_.default_key.has_value(),
                                  .key = options_.default_key.value_or(0),
                                  .value = static_cast<float>(options_.default_value),
                                  .values = values_.target(),
                                  .dim = static_cast<unsigned>(dim_),
                                  .epoch = epoch});
}

void Store::close(Call& call) {
  if (options_.default_key) follow_default_key(call, roster_.begin_epoch());
  waiting_.close(call);
  roster_.close(call);
}

void Store::probe(Call& call, std::span<const Key> keys, const LookupOptions& options,
                  Reading& reading) {
  reading.rows = call.take<Row>(reading.keys = keys.size());
  if (options.insert) {
    find_or_insert(call, call.input(keys), call.input(options.occurrences), reading.rows);
  } else {
    call.confirm();
    roster_.find(call, call.input(keys), keys.size(), reading.rows.data());
  }
  reading.epoch = roster_.epoch();
  reading.version = version_;
}

std::shared_ptr<keyrow::Reading> Store::read(std::span<const Key> keys, const Use& use,
                                             const LookupOptions& options) {
  Call call(options_.device);
  auto reading = std::make_shared<Reading>();
  reading->outputs = keys.size();
  probe(call, keys, options, *reading);
  use({.values = values_.bytes.data(),
       .dtype = values_.dtype,
       .row_count = roster_.bounds().end,
       .rows = reading->rows.span()});
  return reading;
}

std::shared_ptr<keyrow::Reading> Store::lookup(std::span<const Key> keys, std::span<float> out,
                                               const LookupOptions& options) {
  Call call(options_.device);
  auto reading = std::make_shared<Reading>();
  reading->outputs = keys.size();
  float* const rows = call.output(out);
  probe(call, keys, options, *reading);
  copy_rows(call,
            {.from = values_.target(),
             .from_rows = reading->rows.data(),
             .to = {rows},
             .count = {keys.size()},
             .stride = dim_},
            dim_);
  call.finish();
  return reading;
}

std::shared_ptr<keyrow::Reading> Store::pool(std::span<const Key> keys,
                                             std::span<const std::int64_t> offsets,
                                             std::span<float> out, const PoolOptions& options) {
  Call call(options_.device);
  auto kept = std::make_shared<Reading>();
  Reading& reading = *kept;
  const std::size_t bags = reading.outputs = out.size() / dim_;
  const auto take_if = [&](bool wanted, std::size_t count) {
    return call.take<std::uint32_t>(wanted ? count : 0);
  };
  reading.mode = options.mode;
  reading.weighted = options.weights.has_value();
  reading.starts = take_offsets(call, offsets, keys.size(), options.starts_only);
  reading.lengths = take_if(options.mode == Pooling::mean, bags);
  reading.winners = take_if(options.mode == Pooling::max && options.probe != nullptr, out.size());
  reading.weights = call.take<float>(options.weights ? keys.size() : 0);
  const float* const weights = options.weights ? call.input(*options.weights) : nullptr;
  const auto later_runs = room_for_runs(call, keys.size(), dim_);
  float* const pooled = call.output(out);
  probe(call, keys, {.insert = options.insert}, reading);

  const Row* const rows = reading.rows.data();
  call.launch(reading.weights.size,
              KeepWeights{weights, rows, keys.size(), reading.weights.data()});
  call.launch(reading.lengths.size,
              MeasureBags{reading.starts.data(), bags, options_.padding_key ? rows : nullptr,
                          reading.lengths.data()});
  const Runs runs{{.source = values_.target(),
                   .rows = rows,
                   .entries = keys.size(),
                   .starts = reading.starts.data(),
                   .weights = reading.weights.data()},
                  {bags},
                  dim_,
                  later_runs.data()};
  if (options.mode == Pooling::max) {
    max_segments(call, runs, dim_, pooled, reading.winners.data());
  } else {
    sum_segments(call, runs, dim_, reading.lengths.data(), pooled);
  }
  call.finish();
  return kept;
}

void Store::contains(std::span<const Key> keys, std::span<bool> out) const {
  Call call(options_.device);
  call.launch(keys.size(),
              Contains{roster_.view(), call.input(keys), keys.size(), call.output(out)});
  call.finish();
}

std::size_t Store::erase(std::span<const Key> keys) {
  Call call(options_.device);
  const Key* const given = call.input(keys);
  const auto rows = call.take<Row>(keys.size());
  const auto seats = call.take<Row>(waiting_.bounds().size != 0 ? keys.size() : 0);
  roster_.find(call, given, rows.size, rows.data());
  waiting_.find(call, given, seats.size, seats.data());
  return remove(call, roster_.room_to_remove(call, rows.size), rows.data(),
                waiting_.room_to_remove(call, seats.size), seats.data());
}

std::size_t Store::expire(std::uint64_t calls) {
  Call call(options_.device);
  const auto rows = roster_.list_expired(call, clock_, calls);
  const auto seats = waiting_.list_expired(call, clock_, calls);
  return remove(call, rows.removal, rows.rows.data(), seats.removal, seats.rows.data());
}

std::size_t Store::remove(Call& call, const Grouping& for_rows, Row* rows,
                          const Grouping& for_seats, Row* seats) {
  roster_.remove(call, for_rows, rows);
  waiting_.remove(call, for_seats, seats);
  close(call);
  std::uint32_t removed = 0;
  call.copy(&removed, for_rows.count().exact, 1);
  return removed;
}

}  // namespace keyrow::cuda
