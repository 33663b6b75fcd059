// The calls that give keys rows: each ticks the clock, and ends by evicting down to max_rows.
#include <cstring>

#include "table/checks.h"
#include "table/cpu/scatter.h"
#include "table/cpu/store.h"
#include "table/stored_state.h"

namespace keyrow::cpu {
namespace {

std::size_t count_distinct(std::span<const Row> rows, std::size_t end) {
  std::vector<std::uint8_t> seen(end);
  for (const Row row : rows) seen[row] = 1;
  return static_cast<std::size_t>(std::count(seen.begin() + first_row, seen.end(), 1));
}

}  // namespace

// The constructor takes all the memory, and only open() begins to change the table. New keys come
// in before the victims go, so a bounded table has room for max_rows and one batch.
class Store::Insertion {
 public:
  // `batch` is the length of the whole call, of which `keys` may be a part.
  Insertion(Store& store, std::span<const Key> keys, std::span<Row> rows, std::size_t absent,
            std::size_t batch)
      : store_(store), arrival_(store.roster_, keys, rows, absent) {
    if (absent == 0) return;
    if (may_not_fit(store.options_, keys.size()))
      check_fits(store.options_, count_distinct(rows, arrival_.end()));
    store.values_.reserve(arrival_.end());
    store.state_.reserve(arrival_.end());
    store.roster_.make_room_to_evict(batch);
    if (store.waiting_.size() != 0) seats_ = store.waiting_.find(arrival_.keys());
    store.waiting_.make_room(seats_.size());
  }

  [[nodiscard]] std::size_t end() const { return arrival_.end(); }

  [[nodiscard]] std::size_t added() const { return arrival_.keys().size(); }

  void open() noexcept {
    arrival_.commit();
    ++store_.clock_;
    for (std::size_t i = 0; i < seats_.size(); ++i) {
      if (seats_[i] == absent_row) continue;
      store_.roster_.infos()[arrival_.rows()[i]].counter =
          store_.waiting_.infos()[seats_[i]].counter;
    }
    store_.waiting_.remove(seats_);
    if (!store_.state_is_zero_) clear_state(arrival_.rows().first(arrival_.recycled()));
  }

  // Gives the new rows their first values. If `out` is set, it gets them too, one after the other.
  void draw(float* out = nullptr) const noexcept {
    const Plan plan = plan_for(Operation::fill, store_.dim());
    const auto keys = arrival_.keys();
    const Target values = store_.values_.row(0);
    parallel_for(keys.size(), plan.grain, [&](std::size_t begin, std::size_t end) {
      alignas(64) float scratch[max_dim];
      for (std::size_t at = begin; at < end; at += plan.block) {
        const std::size_t count = std::min(plan.block, end - at);
        const Row* const rows = &arrival_.rows()[at];
        float* const drawn = out != nullptr ? out + (at * plan.dim) : scratch;
        kernels().fill(plan, store_.draw_, store_.options_.seed, &keys[at], count, drawn);
        kernels().copy(plan, {drawn}, nullptr, values, rows, count);
        if (out != nullptr && values.dtype != Dtype::float32)
          kernels().copy(plan, values, rows, {drawn}, nullptr, count);
      }
    });
  }

  // After each row of the batch was used.
  void close() noexcept {
    if (!arrival_.rows().empty()) store_.roster_.evict(arrival_.rows(), store_.clock_);
    store_.follow_default_key();
  }

 private:
  void clear_state(std::span<const Row> rows) const {
    const RowArray& state = store_.state_;
    if (state.width() == 0) return;
    const Plan plan = plan_for(Operation::copy, state.width());
    parallel_for(rows.size(), plan.grain, [&](std::size_t begin, std::size_t end) {
      for (std::size_t i = begin; i < end; ++i) {
        __builtin_prefetch(state.row(rows[std::min(i + plan.prefetch, end - 1)]).data, 1);
        std::memset(state.row(rows[i]).data, 0, state.row_bytes());
      }
    });
  }

  Store& store_;
  Roster::Arrival arrival_;
  Buffer<Row> seats_;  // Where the new keys have waited.
};

bool Store::find_or_insert(std::span<const Key> keys, Occurrences occurrences, Buffer<Row>& rows,
                           float* out) {
  rows = Buffer<Row>(keys.size());
  const std::size_t absent = roster_.find(keys, rows);
  if (absent != 0 && options_.admit_after > 1) {
    admit(keys, occurrences, rows, absent);
    return false;
  }
  Insertion insertion(*this, keys, rows, absent, keys.size());
  const bool all_new = insertion.added() == keys.size();
  insertion.open();
  insertion.draw(all_new ? out : nullptr);
  roster_.use(rows, clock_, occurrences, all_new);
  insertion.close();
  return all_new;
}

// A key whose counter reaches admit_after in this batch has its row for the whole batch.
void Store::admit(std::span<const Key> keys, Occurrences occurrences, std::span<Row> rows,
                  std::size_t absent) {
  Buffer<std::uint32_t> positions(absent + 1);
  Buffer<Key> strangers(absent + 1);
  for (std::size_t i = 0, found = 0; i < keys.size(); ++i) {
    positions[found] = static_cast<std::uint32_t>(i);
    strangers[found] = keys[i];
    found += static_cast<std::size_t>(rows[i] == absent_row);
  }
  Buffer<std::uint32_t> times(absent);
  for (std::size_t i = 0; i < absent; ++i)
    times[i] = occurrences.empty() ? 1 : occurrences[positions[i]];
  Buffer<Row> seats(absent);
  const std::span<const Key> asking(strangers.data(), absent);
  Roster::Arrival seated(waiting_, asking, seats, waiting_.find(asking, seats));
  if (may_not_fit(options_, keys.size())) {
    check_fits(options_,
               count_distinct(rows, roster_.infos().size()) + count_distinct(seats, seated.end()));
  }

  // The admitted keys move to the front of `strangers`, and the others to the front of `seats`.
  const Buffer<bool> ready = waiting_.would_reach(seats, times, options_.admit_after);
  std::size_t admitted = 0;
  for (std::size_t i = 0; i < absent; ++i) {
    positions[admitted] = positions[i];
    strangers[admitted] = strangers[i];
    seats[i - admitted] = seats[i];
    times[i - admitted] = times[i];
    admitted += static_cast<std::size_t>(ready[i]);
  }
  Buffer<Row> given(admitted);
  std::ranges::fill(given, absent_row);
  Insertion insertion(*this, asking.first(admitted), given, admitted, keys.size());
  waiting_.make_room_to_evict(0, admitted);

  seated.commit();
  insertion.open();
  insertion.draw();
  for (std::size_t i = 0; i < admitted; ++i) rows[positions[i]] = given[i];
  waiting_.use({seats.data(), absent - admitted}, clock_, times);
  waiting_.evict(seated.rows(), std::nullopt);
  roster_.use(rows, clock_, occurrences);
  insertion.close();
}

void Store::put(const RowsView& from) {
  const StoredState state(from.state, dim_, options_);
  Scatter scatter(from.keys.size(), dim());
  Buffer<Row> rows(from.keys.size());
  Insertion insertion(*this, from.keys, rows, roster_.find(from.keys, rows), rows.size());

  insertion.open();
  scatter.aim(rows);
  scatter.write({from.values.data()}, values_);
  if (!from.state.empty()) {
    scatter.write({state.floats().data()}, state_);
    state_is_zero_ = false;
  }
  roster_.describe(rows, from.usage);
  roster_.use(rows, clock_, std::nullopt);
  ++version_;
  insertion.close();
}

void Store::reset_state(const Optimizer& optimizer, std::span<const Key> keys,
                        std::span<const float> given) {
  TableOptions options = options_;
  options.optimizer = optimizer;
  RowArray fresh = state_for(options);
  const StoredState state(given, dim_, options);
  Scatter scatter(keys.size(), dim());
  Buffer<Row> rows(keys.size());
  const std::size_t absent = roster_.find(keys, rows);
  Insertion insertion(*this, keys, rows, absent, keys.size());
  fresh.reserve(insertion.end());

  options_ = options;
  state_ = std::move(fresh);
  state_is_zero_ = true;
  if (absent != 0) {  // Else a state loaded after its rows would disturb their order of use.
    insertion.open();
    insertion.draw();
    roster_.use(rows, clock_, std::nullopt);
    insertion.close();
  }
  for (RowInfo& info : roster_.infos()) info.changed = 1;
  if (given.empty()) return;
  scatter.aim(rows);
  scatter.write({state.floats().data()}, state_);
  state_is_zero_ = false;
}

}  // namespace keyrow::cpu
