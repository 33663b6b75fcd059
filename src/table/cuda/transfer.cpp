// Moves a table's contents between a GPU and main memory, with their history.
#include "table/checks.h"
#include "table/cuda/scatter.h"
#include "table/settings.h"

namespace keyrow::cuda {
namespace {

constexpr std::size_t download_bytes = std::size_t{64} << 20;  // Of GPU memory, at a time.

// One roster's part of Store::overlay. The constructor takes all the memory.
class RosterOverlay {
 public:
  RosterOverlay(Call& call, Roster& roster, std::span<const Key> keys,
                const BasicUsage<View>& usage, std::span<const Key> erased)
      : scatter(call, roster, keys.size(), usage),
        arrival(call, keys.size()),
        roster_(roster),
        keys_(call.input(keys)),
        gone_(call.take<Row>(erased.size())),
        removal_(roster.room_to_remove(call, erased.size())) {
    roster.find(call, call.input(erased), gone_.size, gone_.data());
  }

  // A key that was erased and came back is in both lists.
  void commit(Call& call) {
    roster_.remove(call, removal_, gone_.data());
    roster_.insert(call, arrival, keys_, nullptr, scatter.rows.data());
    scatter.aim(call);
    scatter.describe(call, roster_);
  }

  Scatter scatter;
  Arrival arrival;

 private:
  Roster& roster_;
  const Key* keys_;
  Array<Row> gone_;
  Grouping removal_;
};

Source staged(Call& call, Source given, std::size_t elements) {
  const std::span bytes(static_cast<const std::byte*>(given.data),
                        given.data != nullptr ? elements * size_of(given.dtype) : 0);
  return {.data = call.input(bytes), .dtype = given.dtype};
}

}  // namespace

Listing Store::list(List which) const {
  Call call(options_.device);
  return (which == List::rows ? roster_ : waiting_).list(call);
}

void Store::download(Matrix which, std::span<const Row> rows, Target out) const {
  const RowArray& from = array(which);
  if (from.width == 0) return;
  const std::size_t row_bytes = from.width * size_of(out.dtype);
  for (std::size_t at = 0, most = download_bytes / row_bytes; at < rows.size(); at += most) {
    const auto part = rows.subspan(at, std::min(most, rows.size() - at));
    Call call(options_.device);
    std::byte* const to = call.output(
        std::span(static_cast<std::byte*>(out.data) + (at * row_bytes), part.size() * row_bytes));
    copy_rows(call,
              {.from = from.target(),
               .from_rows = call.input(part),
               .to = {to, out.dtype},
               .count = {part.size()},
               .stride = from.width},
              from.width);
    call.finish();
  }
}

void Store::gather(Matrix which, std::span<const Row> rows, std::span<float> out) const {
  download(which, rows, {out.data()});
}

std::span<const std::byte> Store::packed(Matrix which, std::span<const Row> rows,
                                         std::span<std::byte> scratch) const {
  download(which, rows, {scratch.data(), array(which).dtype});
  return scratch.first(rows.size() * array(which).row_bytes());
}

void Store::mark_exported(std::span<const Row> rows) {
  Call call(options_.device);
  call.launch(rows.size(), Mark{Mark::exported, roster_.infos(), call.input(rows), {rows.size()}});
}

void Store::mark_saved() {
  Call call(options_.device);
  roster_.mark_saved(call);
  waiting_.mark_saved(call);
}

void Store::overlay(const Overlay& file) {
  const RowsView& from = file.rows;
  check_batch("keys", std::max(from.keys.size(), from.waiting_keys.size()));
  {
    Call call(options_.device);
    reserve(call, from.keys.size());
    waiting_.reserve(call, from.waiting_keys.size());
    RosterOverlay keys(call, roster_, from.keys, from.usage, file.erased);
    RosterOverlay waiting(call, waiting_, from.waiting_keys, from.waiting, file.erased_waiting);
    const Source values = staged(call, file.values, from.keys.size() * dim_);
    const Source state =
        staged(call, file.state, from.keys.size() * state_layout(file.options).width(dim_));
    if (state_layout(file.options) != state_layout(options_))
      state_ = state_for(call, file.options);

    take_over(file);
    waiting.commit(call);
    keys.commit(call);
    open_rows(call, keys.arrival, false);
    keys.scatter.write(call, values, values_);
    keys.scatter.write(call, state, state_);
    close(call);
  }
  if (!file.fill) return;
  file.fill();  // On several threads, each of which needs its turn on the GPU.
  Call call(options_.device);
  close(call);
}

void Store::fill(Matrix which, std::size_t offset, std::span<std::byte> scratch,
                 const Write& write) {
  write(scratch);
  const RowArray& to = array(which);
  Call(options_.device)
      .copy(to.bytes.data() + (first_row * to.row_bytes()) + offset, scratch.data(),
            scratch.size());
}

void Store::succeed(const keyrow::Store& other) {
  const auto& old = static_cast<const Store&>(other);
  Call call(options_.device);
  waiting_.evict(call, waiting_.room_to_evict(call, 0), clock_, false);

  const auto rows = call.take<Row>(first_row + roster_.size(call));
  call.launch(rows.size, FindAgain{roster_.infos(), rows.size, old.roster_.view(), rows.data()});
  copy_rows(call,
            {.from = old.state_.target(),
             .from_rows = rows.data(),
             .to = state_.target(),
             .count = {rows.size},
             .stride = state_.width},
            state_.width);
  roster_.set_erased(call, old.roster_.list(call).keys_of_last_file());
  waiting_.set_erased(call, old.waiting_.list(call).keys_of_last_file());
  close(call);
}

}  // namespace keyrow::cuda
