#include "table/cpu/roster.h"

#include <bit>
#include <numeric>

#include "keyrow/runtime.h"
#include "runtime/parallel.h"
#include "table/checks.h"
#include "table/cpu/kernels.h"
#include "table/cpu/row_array.h"

namespace keyrow::cpu {
namespace {

constexpr std::size_t grain = 4096;
constexpr std::size_t ahead = 16;

template <class T>
void reserve_more(std::vector<T>& vector, std::size_t count) {
  if (vector.size() + count > vector.capacity()) {
    vector.reserve(std::max(vector.size() + count, 2 * vector.size()));
  }
}

// Calls visit(i, info) for each of `rows`, with its info fetched ahead.
void each_info(std::span<RowInfo> infos, std::span<const Row> rows, const auto& visit) {
  for (std::size_t i = 0; i < rows.size(); ++i) {
    __builtin_prefetch(&infos[rows[std::min(i + ahead, rows.size() - 1)]], 1);
    visit(i, infos[rows[i]]);
  }
}

}  // namespace

Roster::Arrival::Arrival(Roster& roster, std::span<const Key> keys, std::span<Row> rows,
                         std::size_t absent)
    : roster_(roster), vacant_(absent), room_(absent), end_(roster.end_) {
  if (absent == 0) return;
  check_room(roster.size(), absent);
  const std::size_t reusable = std::min(absent, roster.free_.size());
  Row* const unused = std::copy_n(roster.free_.rbegin(), reusable, vacant_.begin());
  std::iota(unused, vacant_.end(), static_cast<Row>(end_));

  added_ = roster.index_.insert(keys, rows, vacant_, room_);
  recycled_ = std::min(reusable, added_.size());
  end_ += added_.size() - recycled_;
  try {
    reserve_bytes(roster.infos_, end_ * sizeof(RowInfo));
  } catch (...) {
    roster.index_.erase(added_);
    roster.index_.trim();
    throw;
  }
}

Roster::Arrival::~Arrival() {
  if (added_.empty()) return;
  if (!committed_) roster_.index_.erase(added_);
  roster_.index_.trim();
}

void Roster::Arrival::commit() noexcept {
  committed_ = true;
  roster_.free_.resize(roster_.free_.size() - recycled_);
  roster_.end_ = end_;
  parallel_for(added_.size(), grain, [&](std::size_t begin, std::size_t end) {
    each_info(roster_.infos(), rows().subspan(begin, end - begin),
              [keys = &added_[begin]](std::size_t i, RowInfo& info) { give_to(keys[i], info); });
  });
}

Roster::Roster(const RosterSettings& settings)
    : limit_(settings.limit.value_or(max_table_rows)),
      eviction_(settings.eviction),
      index_(settings.capacity, settings.padding_key),
      infos_((first_row + settings.capacity) * sizeof(RowInfo)),
      victims_(settings.eviction) {}

std::size_t Roster::nbytes() const {
  return index_.nbytes() + infos().size_bytes() + victims_.nbytes() +
         (free_.capacity() * sizeof(Row)) + (erased_.capacity() * sizeof(Key));
}

Buffer<Row> Roster::find(std::span<const Key> keys) const {
  Buffer<Row> rows(keys.size());
  find(keys, rows);
  return rows;
}

void Roster::use(std::span<const Row> rows, std::uint64_t clock,
                 std::optional<Occurrences> occurrences, bool distinct) noexcept {
  const auto note = [&](std::size_t begin, std::size_t end, std::size_t share, std::size_t shares) {
    kernels().use(
        {.clock = clock,
         .increment = occurrences ? 1U : 0U,
         .increments = occurrences && !occurrences->empty() ? &(*occurrences)[begin] : nullptr,
         .share = static_cast<std::uint32_t>(share),
         .shares = static_cast<std::uint32_t>(shares)},
        rows.data() + begin, end - begin, infos().data());
  };
  if (distinct) {
    return parallel_for(rows.size(), grain,
                        [&](std::size_t begin, std::size_t end) { note(begin, end, 0, 1); });
  }
  const std::size_t shares = std::bit_floor(std::min(
      {range_count(rows.size(), grain), most_shares, static_cast<std::size_t>(num_threads())}));
  parallel_tasks(shares, [&](std::size_t share) { note(0, rows.size(), share, shares); });
}

Buffer<bool> Roster::would_reach(std::span<const Row> rows, std::span<const std::uint32_t> added,
                                 std::uint64_t admit_after) {
  Buffer<bool> reaches(rows.size());
  const std::span all(infos().data(), infos_.size() / sizeof(RowInfo));
  each_info(all, rows, [&](std::size_t i, RowInfo& info) { info.counter += added[i]; });
  each_info(all, rows,
            [&](std::size_t i, RowInfo& info) { reaches[i] = is_admitted(info, admit_after); });
  each_info(all, rows, [&](std::size_t i, RowInfo& info) { info.counter -= added[i]; });
  return reaches;
}

void Roster::describe(std::span<const Row> rows, const BasicUsage<View>& usage) noexcept {
  const GivenUsage given = usage_at(usage, [](auto array) { return array.data(); });
  bool fell = false;
  each_info(infos(), rows, [&](std::size_t i, RowInfo& info) {
    const std::uint64_t before = info.counter;
    given.describe(i, info);
    fell = fell || info.counter < before;
  });
  if (fell && eviction_ == Eviction::lfu) forget_ranks();
}

void Roster::make_room(std::size_t removals) {
  reserve_more(free_, std::min(removals, size()));
  reserve_more(erased_, std::min(removals, saved_));
}

void Roster::make_room_to_evict(std::size_t spared, std::size_t removals) {
  make_room(removals + excess());
  if (excess() == 0) return;
  victims_.reserve(limit_);
  spared = std::min(spared, size());
  if (spared_.size() < spared) spared_ = Buffer<Row>(spared);
}

std::size_t Roster::remove(std::span<const Row> rows) noexcept {
  const std::size_t first = free_.size();
  each_info(infos(), rows, [&](std::size_t i, RowInfo& info) {
    if (info.live) free_.push_back(rows[i]);
    info.live = 0;
  });
  release(first);
  if (first != free_.size()) index_.trim();
  return free_.size() - first;
}

void Roster::evict(std::span<const Row> added, std::optional<std::uint64_t> spared) noexcept {
  victims_.add(infos(), added);
  const std::size_t first = free_.size();
  free_.resize(first + excess());
  victims_.take(infos(), spared, std::span(free_).subspan(first), spared_);
  release(first);
}

void Roster::release(std::size_t first) noexcept {
  if (first == free_.size()) return;
  ++epoch_;
  std::array<Key, 2048> keys;
  for (std::size_t at = first; at < free_.size(); at += keys.size()) {
    const std::span rows(&free_[at], std::min(keys.size(), free_.size() - at));
    each_info(infos(), rows, [&](std::size_t i, RowInfo& info) {
      keys[i] = info.key;
      info.freed_in = epoch_;
      info.counter = 0;  // For would_reach.
      if (info.saved) {
        erased_.push_back(info.key);
        --saved_;
      }
    });
    index_.erase(std::span(keys).first(rows.size()));
  }
}

void Roster::mark_saved() noexcept {
  parallel_for(end_, grain, [&](std::size_t begin, std::size_t end) {
    for (RowInfo& info : infos().subspan(begin, end - begin)) keyrow::mark_saved(info);
  });
  saved_ = size();
  erased_ = std::vector<Key>();
}

}  // namespace keyrow::cpu
