// Moves a table's contents out and in whole, with their history.
#include "runtime/error.h"
#include "table/checks.h"
#include "table/cpu/forward.h"
#include "table/cpu/scatter.h"
#include "table/cpu/store.h"
#include "table/settings.h"

namespace keyrow::cpu {
namespace {

Buffer<float> copy_of(const RowArray& array, std::span<const Row> rows) {
  Buffer<float> copy(rows.size() * array.width());
  if (!copy.empty()) gather(array.row(0), array.width(), rows, {copy.data()});
  return copy;
}

void copy_usage(const Roster& roster, std::span<const Row> rows, Buffer<Key>& keys,
                BasicUsage<Buffer>& usage) {
  const std::size_t n = rows.size();
  keys = Buffer<Key>(n);
  usage = {Buffer<std::uint64_t>(n), Buffer<std::uint64_t>(n), Buffer<std::uint8_t>(n),
           Buffer<std::uint8_t>(n)};
  for (std::size_t i = 0; i < n; ++i) {
    const RowInfo& info = roster.infos()[rows[i]];
    keys[i] = info.key;
    usage.counters[i] = info.counter;
    usage.last_use[i] = info.last_use;
    usage.filter_flags[i] = info.filtered;
    usage.exported[i] = info.exported;
  }
}

// One roster's part of Store::overlay.
class RosterOverlay {
 public:
  RosterOverlay(Roster& roster, std::span<const Key> keys, std::span<const Key> erased)
      : roster_(roster),
        gone_(roster.find(erased)),
        rows_(keys.size()),
        arrival_(roster, keys, rows_, roster.find(keys, rows_)) {
    roster.make_room(gone_.size());
  }

  [[nodiscard]] std::size_t end() const { return arrival_.end(); }

  std::span<const Row> commit(const BasicUsage<View>& usage) noexcept {
    arrival_.commit();
    roster_.describe(rows_, usage);
    // A key that was erased and came back is in both lists. Nothing else is marked changed yet.
    for (Row& row : gone_) row = roster_.infos()[row].changed ? absent_row : row;
    roster_.remove(gone_);
    roster_.forget_ranks();
    return rows_;
  }

 private:
  Roster& roster_;
  Buffer<Row> gone_;
  Buffer<Row> rows_;
  Roster::Arrival arrival_;
};

void check_history(const TableOptions& options, const RowsView& rows) {
  check_no_padding(options, rows.keys);
  const auto late = [&](std::uint64_t use) { return use > rows.clock; };
  if (rows.clock >> 63 != 0 || std::ranges::any_of(rows.usage.last_use, late) ||
      std::ranges::any_of(rows.waiting.last_use, late)) {
    fail("last_use must not pass the clock, nor the clock 2^63");
  }
}

}  // namespace

Rows Store::export_rows(std::span<const Row> rows, const ExportOptions& options) const {
  const StateLayout layout = state_layout(options_);
  Rows out{.values = copy_of(values_, rows.first(options.values ? rows.size() : 0)),
           .state = copy_of(state_, rows.first(options.state ? rows.size() : 0)),
           .state_slots = layout.slots.size(),
           .state_columns = layout.columns(dim()),
           .clock = clock_};
  from_stored(out.state, layout, state_);
  copy_usage(roster_, rows, out.keys, out.usage);
  copy_usage(waiting_, waiting_.select([](const RowInfo&) { return true; }), out.waiting_keys,
             out.waiting);
  return out;
}

void Store::overlay(const Overlay& file, const std::function<void(std::span<const Row>)>& write) {
  check_history(options_, file.rows);
  RosterOverlay keys(roster_, file.rows.keys, file.erased);
  RosterOverlay waiting(waiting_, file.rows.waiting_keys, file.erased_waiting);
  std::optional<RowArray> other_state;
  if (state_layout(file.options) != state_layout(options_)) other_state = state_for(file.options);
  values_.reserve(keys.end());
  (other_state ? *other_state : state_).reserve(keys.end());

  if (other_state) state_ = std::move(*other_state);
  state_is_zero_ = false;
  options_.optimizer = file.options.optimizer;
  options_.seed = file.options.seed;
  clock_ = file.rows.clock;
  ++version_;
  waiting.commit(file.rows.waiting);
  write(keys.commit(file.rows.usage));
  follow_default_key();
}

void Store::replace(const RowsView& from, std::uint64_t seed) {
  Store fresh(dim(), options_);
  Overlay contents{.options = options_, .rows = from};
  contents.options.seed = seed;
  fresh.overlay(contents, [&](std::span<const Row> rows) {
    Scatter scatter(rows.size(), dim());
    scatter.aim(rows);
    scatter.write({from.values.data()}, fresh.values_);
  });
  if (fresh.roster_.excess() != 0) {
    fail("keys has ", fresh.roster_.size(), " distinct keys, and max_rows is ",
         fresh.roster_.size() - fresh.roster_.excess());
  }
  fresh.waiting_.make_room_to_evict(0);
  fresh.waiting_.evict({}, std::nullopt);

  fresh.state_is_zero_ = state_is_zero_;
  if (!state_is_zero_ && state_.width() != 0) {
    const auto infos = fresh.roster_.infos().subspan(first_row);
    Buffer<Key> keys(infos.size());
    std::ranges::transform(infos, keys.begin(), &RowInfo::key);
    gather(state_.row(0), state_.width(), roster_.find(keys), fresh.state_.row(first_row));
  }
  fresh.roster_.succeed(roster_);
  fresh.waiting_.succeed(waiting_);
  *this = std::move(fresh);
}

}  // namespace keyrow::cpu
