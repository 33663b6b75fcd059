#include "table/cpu/victims.h"

#include <algorithm>
#include <limits>

#include "table/cpu/counting_sort.h"
#include "table/hash.h"

namespace keyrow::cpu {
namespace {

constexpr std::size_t ahead = 16;

}  // namespace

void Victims::reserve(std::size_t limit) {
  if (entries_.empty()) entries_ = Buffer<Entry>((limit / 2) + 16);
}

void Victims::forget() noexcept {
  size_ = depth_ = 0;
  bound_.reset();
}

Victims::Entry Victims::entry_of(std::span<const RowInfo> infos, Row row) const {
  const RowInfo& info = infos[row];
  return {.rank = rank_of(info, policy_),
          .row = row,
          .freed_in = static_cast<std::uint32_t>(info.freed_in)};
}

void Victims::add(std::span<const RowInfo> infos, std::span<const Row> rows) noexcept {
  if (!bound_) return;
  for (const Row row : rows) {
    if (infos[row].live) push(entry_of(infos, row));
  }
}

// Keeps the lower part, so that there is always room for one more entry.
void Victims::shed_if_full() {
  if (size_ != entries_.size()) [[likely]]
    return;
  const Cut cut = split(0);
  size_ = std::copy(entries_.begin() + cut.position, entries_.end(), entries_.begin()) -
          entries_.begin();
  depth_ = 0;
  bound_ = cut.bound;
}

inline void Victims::push(const Entry& entry) {
  if (!(entry.rank < bound_)) return;
  // Each part of lower ranks makes way by moving its first entry to its end.
  std::size_t hole = size_++;
  for (std::size_t d = depth_; d > 0 && !(entry.rank < cuts_[d - 1].bound); --d) {
    entries_[hole] = entries_[cuts_[d - 1].position];
    hole = cuts_[d - 1].position++;
  }
  entries_[hole] = entry;
  shed_if_full();
}

// Parts the two or more entries from `begin` on, near their median. Ranks are distinct, so neither
// part is empty.
Victims::Cut Victims::split(std::size_t begin) {
  Entry* const at = entries_.data();
  const std::size_t count = size_ - begin;
  std::array<Rank, 9> sample;
  const std::size_t samples = std::min<std::size_t>(count, count < 256 ? 3 : sample.size());
  for (std::size_t i = 0; i < samples; ++i) {
    const std::size_t stretch = count / samples;
    sample[i] = at[begin + (i * stretch) + (mix(++draws_) % stretch)].rank;
  }
  std::nth_element(sample.begin(), sample.begin() + (samples / 2), sample.begin() + samples);

  const Rank pivot = sample[samples / 2];
  std::size_t high = begin;
  in_steps(begin, size_, [&]<std::size_t... K>(std::index_sequence<K...>, std::size_t i) {
    const bool stays_high[] = {!(at[i + K].rank < pivot)...};
    ((std::swap(at[high], at[i + K]), high += static_cast<std::size_t>(stays_high[K])), ...);
  });
  return {.position = high, .bound = pivot};
}

// Returns the number of rows passed over.
std::size_t Victims::refill(std::span<const RowInfo> infos, std::optional<std::uint64_t> spared,
                            std::span<Row> passed_over) {
  std::array<Rank, 256> sample;
  std::size_t samples = 0;
  for (std::size_t i = 0; i < std::min(sample.size(), infos.size() / 8); ++i) {
    const auto row = static_cast<Row>(mix(++draws_) % infos.size());
    if (infos[row].live && infos[row].last_use != spared) {
      sample[samples++] = entry_of(infos, row).rank;
    }
  }
  const auto quantile = sample.begin() + (samples * 3 / 8);
  std::nth_element(sample.begin(), quantile, sample.begin() + samples);
  constexpr auto most = std::numeric_limits<std::uint64_t>::max();
  bound_ = samples >= 8 ? *quantile : Rank{.counter = most, .last_use = most - 1, .key = 0};
  depth_ = 0;

  std::size_t passed = 0;
  for (std::size_t row = first_row; row < infos.size(); ++row) {
    if (!infos[row].live) continue;
    const Entry entry = entry_of(infos, static_cast<Row>(row));
    if (entry.rank.last_use == spared) {
      passed_over[passed++] = entry.row;
    } else {  // As push, with no branch to mispredict.
      entries_[size_] = entry;
      size_ += static_cast<std::size_t>(entry.rank < *bound_);  // NOLINT(*-optional-access)
      shed_if_full();
    }
  }
  return passed;
}

void Victims::take(std::span<RowInfo> infos, std::optional<std::uint64_t> spared,
                   std::span<Row> victims, std::span<Row> scratch) noexcept {
  std::size_t passed = 0;
  for (std::size_t taken = 0; taken < victims.size();) {
    if (size_ == 0) passed = refill(infos, spared, scratch);
    if (depth_ == cuts_.size()) depth_ = 0;
    const std::size_t begin = depth_ == 0 ? 0 : cuts_[depth_ - 1].position;
    if (size_ - begin > victims.size() - taken) {
      cuts_[depth_++] = split(begin);
      continue;
    }

    // All of the lowest part is wanted. What is pushed back lands on entries that were read.
    const std::size_t end = std::exchange(size_, begin);
    depth_ -= std::min<std::size_t>(depth_, 1);
    for (std::size_t i = begin; i < end; ++i) {
      __builtin_prefetch(&infos[entries_[std::min(i + ahead, end - 1)].row], 1);
      const Entry then = entries_[i];
      const Entry now = entry_of(infos, then.row);
      if (now.freed_in != then.freed_in) continue;
      if (now.rank.last_use == spared) {
        scratch[passed++] = now.row;
      } else if (then.rank < now.rank) {
        push(now);
      } else {
        infos[now.row].live = 0;
        victims[taken++] = now.row;
      }
    }
  }
  add(infos, scratch.first(passed));
}

}  // namespace keyrow::cpu
