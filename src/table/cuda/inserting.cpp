// The calls that give keys rows: each ticks the clock, and ends by evicting down to max_rows.
#include <algorithm>

#include "table/cuda/scatter.h"
#include "table/stored_state.h"

namespace keyrow::cuda {
namespace {

void note_use(Call& call, const Roster& roster, const Array<Row>& rows, std::uint64_t clock,
              std::uint32_t increment, const std::uint32_t* increments = nullptr) {
  call.launch(rows.size,
              cuda::Use{roster.infos(), rows.data(), rows.size, clock, increment, increments});
}

}  // namespace

// The constructor makes the checks and takes all the memory, and changes nothing that shows.
class Store::Insertion {
 public:
  // With `seating`, absent keys will first wait for admission.
  Insertion(Store& store, Call& call, const Key* keys, std::size_t count, bool seating = false)
      : store_(store), call_(call), keys_(keys), arrival_(call, count) {
    check_fits(call, store.options_, keys, count);
    call.confirm();
    store.reserve(call, count);
    victims_ = store.roster_.room_to_evict(call, count);
    if (seating) {
      store.waiting_.reserve(call, count);
      unseated_ = store.waiting_.room_to_evict(call, count);
    }
    if (seating || store.waiting_.bounds().size != 0) {
      seats = call.take<Row>(count);
      leaving_ = store.waiting_.room_to_remove(call, count, seating ? count : 0);
    }
  }

  // Gives seats to the `wanted` keys, and lists them in `seats`.
  void seat(const bool* wanted) const {
    call_.clear(seats.data(), seats.size);
    store_.waiting_.insert(call_, arrival_, keys_, wanted, seats.data());
  }

  // Gives rows to the `wanted` keys, or to all. With `draw`, new rows get their first values.
  void open(const bool* wanted, Row* rows, bool draw) const {
    Roster& roster = store_.roster_;
    roster.insert(call_, arrival_, keys_, wanted, rows);
    store_.open_rows(call_, arrival_, draw);
    if (!leaving_) return;
    call_.launch(seats.size, Adopt{roster.infos(), arrival_.added.data(), arrival_.ranks.total(),
                                   store_.clock_, store_.waiting_.view(), seats.data()});
    store_.waiting_.remove(call_, *leaving_, seats.data());
  }

  // After each row of the batch was used.
  void close() const {
    store_.waiting_.evict(call_, unseated_, store_.clock_, false);
    store_.roster_.evict(call_, victims_, store_.clock_, true);
    store_.close(call_);
  }

  Array<Row> seats;

 private:
  Store& store_;
  Call& call_;
  const Key* keys_;
  Arrival arrival_;
  std::optional<Grouping> leaving_;
  std::optional<Roster::Victims> victims_;
  std::optional<Roster::Victims> unseated_;
};

void Store::reserve(Call& call, std::size_t count) {
  const Room room = roster_.reserve(call, count, std::min(values_.rows(), state_.rows()));
  values_.reserve(call, room);
  state_.reserve(call, room);
}

void Store::open_rows(Call& call, const Arrival& arrival, bool draw) {
  const LanePlan plan = plain_lane_plan(dim_);
  std::visit(
      [&]<class Formula>(const Formula& formula) {
        call.launch(arrival.added.size * plan.lanes,
                    Fill<Formula>{formula, options_.seed, roster_.infos(), arrival.added.data(),
                                  arrival.ranks.total(), plan, draw ? values_.target() : Target{},
                                  state_.target(), static_cast<unsigned>(state_.width)});
      },
      draw_);
}

void Store::find_or_insert(Call& call, const Key* keys, const std::uint32_t* occurrences,
                           const Array<Row>& rows) {
  const bool admits = options_.admit_after > 1;
  const auto wanted = call.take<bool>(admits ? rows.size : 0);
  const Insertion insertion(*this, call, keys, rows.size, admits);
  ++clock_;
  if (admits) {
    // A key whose counter reaches admit_after in this batch has its row for the whole batch.
    roster_.find(call, keys, rows.size, rows.data());
    note_use(call, roster_, rows, clock_, 1, occurrences);
    call.launch(rows.size, MarkAbsent{rows.data(), rows.size, wanted.data()});
    insertion.seat(wanted.data());
    note_use(call, waiting_, insertion.seats, clock_, 1, occurrences);
    call.launch(rows.size, MarkAdmitted{waiting_.infos(), insertion.seats.data(), rows.size,
                                        options_.admit_after, wanted.data()});
    insertion.open(wanted.data(), rows.data(), true);
  } else {
    insertion.open(nullptr, rows.data(), true);
    note_use(call, roster_, rows, clock_, 1, occurrences);
  }
  insertion.close();
}

void Store::put(const RowsView& from) {
  const StoredState stored(from.state, dim_, options_);
  Call call(options_.device);
  const float* const values = call.input(from.values);
  const float* const state = call.input(stored.floats());
  Scatter scatter(call, roster_, from.keys.size(), from.usage);
  const Insertion insertion(*this, call, call.input(from.keys), from.keys.size());

  ++clock_;
  ++version_;
  insertion.open(nullptr, scatter.rows.data(), false);
  scatter.aim(call);
  scatter.write(call, {values}, values_);
  scatter.write(call, {state}, state_);
  scatter.describe(call, roster_);
  note_use(call, roster_, scatter.rows, clock_, 0);
  insertion.close();
}

void Store::reset_state(const Optimizer& optimizer, std::span<const Key> keys,
                        std::span<const float> given) {
  TableOptions options = options_;
  options.optimizer = optimizer;
  const StoredState stored(given, dim_, options);
  Call call(options_.device);
  const Key* const on_gpu = call.input(keys);
  const float* const state = call.input(stored.floats());
  Scatter scatter(call, roster_, keys.size());
  Buffer<Row> rows(keys.size());
  roster_.find(call, on_gpu, rows.size(), scatter.rows.data());
  call.copy(rows.data(), scatter.rows.data(), rows.size());
  std::optional<Insertion> insertion;
  // Else a state loaded after its rows would disturb their order of use.
  if (std::ranges::count(rows, absent_row) != 0)
    insertion.emplace(*this, call, on_gpu, keys.size());
  state_ = state_for(call, options);

  options_ = options;
  if (insertion) {
    insertion->open(nullptr, scatter.rows.data(), true);
    note_use(call, roster_, scatter.rows, ++clock_, 0);
    insertion->close();
  }
  call.launch(roster_.bounds().end,
              Mark{Mark::changed, roster_.infos(), nullptr, {roster_.bounds().end}});
  scatter.aim(call);
  scatter.write(call, {state}, state_);
}

}  // namespace keyrow::cuda
