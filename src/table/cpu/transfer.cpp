// Moves a table's contents out and in whole, with their history.
#include <cstring>

#include "table/cpu/forward.h"
#include "table/cpu/scatter.h"
#include "table/cpu/store.h"
#include "table/settings.h"

namespace keyrow::cpu {
namespace {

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

}  // namespace

Listing Store::list(List which) const {
  const Roster& roster = which == List::rows ? roster_ : waiting_;
  return {.infos = roster.infos(), .erased = roster.erased(), .size = roster.size()};
}

void Store::gather(Matrix which, std::span<const Row> rows, std::span<float> out) const {
  cpu::gather(array(which).row(0), array(which).width(), rows, {out.data()});
}

std::span<const std::byte> Store::packed(Matrix which, std::span<const Row> rows,
                                         std::span<std::byte> scratch) const {
  const RowArray& from = array(which);
  const std::size_t size = from.row_bytes();
  if (size == 0 || rows.back() - rows.front() + 1 == rows.size()) {
    return {static_cast<const std::byte*>(from.row(rows.front()).data), rows.size() * size};
  }
  for (std::size_t i = 0; i < rows.size(); ++i) {
    std::memcpy(&scratch[i * size], from.row(rows[i]).data, size);
  }
  return scratch.first(rows.size() * size);
}

void Store::mark_exported(std::span<const Row> rows) {
  for (const Row row : rows) roster_.infos()[row].exported = 1;
}

void Store::mark_saved() {
  roster_.mark_saved();
  waiting_.mark_saved();
}

void Store::overlay(const Overlay& file) {
  Scatter scatter(file.values.data != nullptr ? file.rows.keys.size() : 0, dim_);
  RosterOverlay keys(roster_, file.rows.keys, file.erased);
  RosterOverlay waiting(waiting_, file.rows.waiting_keys, file.erased_waiting);
  std::optional<RowArray> other_state;
  if (state_layout(file.options) != state_layout(options_)) other_state = state_for(file.options);
  values_.reserve(keys.end());
  (other_state ? *other_state : state_).reserve(keys.end());

  if (other_state) state_ = std::move(*other_state);
  state_is_zero_ = false;
  take_over(file);
  waiting.commit(file.rows.waiting);
  const std::span<const Row> rows = keys.commit(file.rows.usage);
  if (file.values.data != nullptr) {
    scatter.aim(rows);
    scatter.write(file.values, values_);
    if (file.state.data != nullptr) scatter.write(file.state, state_);
  }
  if (file.fill) file.fill();
  follow_default_key();
}

void Store::fill(Matrix which, std::size_t offset, std::span<std::byte> scratch,
                 const Write& write) {
  write({static_cast<std::byte*>(array(which).row(first_row).data) + offset, scratch.size()});
}

void Store::succeed(const keyrow::Store& other) {
  const auto& old = static_cast<const Store&>(other);
  waiting_.make_room_to_evict(0);
  waiting_.evict({}, std::nullopt);

  state_is_zero_ = old.state_is_zero_;
  if (!state_is_zero_ && state_.width() != 0) {
    const auto infos = roster_.infos().subspan(first_row);
    Buffer<Key> keys(infos.size());
    std::ranges::transform(infos, keys.begin(), &RowInfo::key);
    cpu::gather(old.state_.row(0), state_.width(), old.roster_.find(keys), state_.row(first_row));
  }
  roster_.set_erased(old.list(List::rows).keys_of_last_file());
  waiting_.set_erased(old.list(List::waiting).keys_of_last_file());
}

}  // namespace keyrow::cpu
