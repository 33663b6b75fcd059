// A table's clock, step count and faults, which live on its device, and the loops that keep them.
// So the host need not wait between calls, and the replay of a CUDA graph needs no host at all.
#pragma once

#include <limits>
#include <optional>

#include "pipeline/jobs.h"
#include "table/formulas/factors.h"
#include "table/policy.h"

namespace keyrow {

// What the device found wrong after the host had moved on.
enum Fault : std::uint8_t { bad_offsets, too_many_keys, bad_lr, key_without_room, fault_count };

struct Status {
  std::uint64_t clock;
  std::uint64_t keys_seen;  // In all inserting calls, if the table evicts by LFU.
  std::uint64_t steps;
  double lr;  // Of the last step.
  std::uint64_t faults[fault_count];
};

// The status, and its copy in main memory.
struct StatusView {
  Status* own;
  Status* mirror;
  Counts* counts;
  std::size_t lfu_limit;  // Or 0.

  KEYROW_SHARED void set_clock(std::uint64_t clock, std::uint64_t keys_seen) const {
    own->clock = clock;
    if (lfu_limit == 0) return;
    own->keys_seen = keys_seen;
    const std::uint64_t half_life = half_life_for(lfu_limit, keys_seen, clock);
    if (half_life != counts->half_life) counts->ranks_fell = 1;
    counts->half_life = half_life;
  }
};

// What Table::stats() is made of. Calls that run side by side add to these.
enum Tally : std::uint8_t {
  lookups,
  misses,
  inserts,
  evictions,
  dropped_gradients,
  cache_misses,
  tally_count
};

// A call has one word that says why the device refused it, and is 0 if it did not.
constexpr std::uint32_t refusal_for(std::size_t table, Fault fault) {
  return static_cast<std::uint32_t>(((table + 1) * fault_count) + fault);
}

struct RefuseExcess {
  const std::uint32_t* distinct;
  std::size_t limit;
  std::uint32_t* refusal;
  std::size_t table;
  Count count = {1};

  KEYROW_SHARED void operator()(std::size_t) const {
    if (*distinct > limit) raise_flag(*refusal, refusal_for(table, too_many_keys));
  }
};

// In a refused call, this makes each key padding, and puts all in the last bag.
struct Blank {
  Count count;
  const std::uint32_t* refusal;
  std::uint32_t* words;
  std::uint32_t value;
  std::uint32_t last_value;

  KEYROW_SHARED void operator()(std::size_t i) const {
    if (*refusal != 0) words[i] = i + 1 == count.most ? last_value : value;
  }
};

// Cuts a batch's distinct new keys down to those that have room, or in a refused call to none.
struct LimitNewKeys {
  struct Room {
    const Counts* counts = nullptr;  // If null, there is enough.
    std::size_t slots = 0;
  };

  std::uint32_t* total;
  const std::uint32_t* refusal;  // May be null.
  Room rooms[2];
  Status* status;
  Count count = {1};

  KEYROW_SHARED void operator()(std::size_t) const {
    if (refusal != nullptr && *refusal != 0) *total = 0;
    for (const Room& room : rooms) {
      if (room.counts == nullptr) continue;
      const auto left = static_cast<std::uint32_t>(room.slots - first_slot - room.counts->size);
      if (*total <= left) continue;
      status->faults[key_without_room] += *total - left;
      *total = left;
    }
  }
};

// Ends one table's part in a call.
struct Conclude {
  StatusView status;
  bool ticks;
  std::size_t keys;
  std::size_t table;
  const std::uint32_t* refusal;  // May be null.
  std::uint32_t* kept;           // If set, it gets a copy of that, for the step.
  Count count = {1};

  KEYROW_SHARED void operator()(std::size_t) const {
    const std::uint32_t reason = refusal != nullptr ? *refusal : 0;
    if (kept != nullptr) *kept = reason;
    if (reason == 0 && ticks) status.set_clock(status.own->clock + 1, status.own->keys_seen + keys);
    if (reason / fault_count == table + 1) ++status.own->faults[reason % fault_count];
    *status.mirror = *status.own;
  }
};

struct SetStatus {
  StatusView status;
  std::uint64_t steps;
  std::optional<std::uint64_t> clock = std::nullopt;
  std::uint64_t keys_seen = 0;
  Count count = {1};

  KEYROW_SHARED void operator()(std::size_t) const {
    status.own->steps = steps;
    if (clock) status.set_clock(*clock, keys_seen);
    *status.mirror = *status.own;
  }
};

// Counts a step, unless it is to be skipped. Each of the last three may be null.
struct BeginStep {
  StatusView status;
  Optimizer optimizer;
  std::uint64_t seed;
  bool restarts;
  Count rows;
  StepValues* values;
  const float* lr;
  const float* found_inf;
  const std::uint32_t* refusal;  // Of the forward pass.
  Count count = {1};

  KEYROW_SHARED void operator()(std::size_t) const {
    Status& now = *status.own;
    const bool valid = lr == nullptr || (*lr >= 0 && *lr <= std::numeric_limits<float>::max());
    const bool runs =
        valid && (found_inf == nullptr || *found_inf == 0) && (refusal == nullptr || *refusal == 0);
    now.faults[bad_lr] += valid ? 0 : 1;
    now.steps = (restarts ? 0 : now.steps) + (runs ? 1 : 0);
    with_kind(optimizer, [&](auto settings) {
      if (lr != nullptr) settings.lr = valid ? *lr : now.lr;
      now.lr = settings.lr;
      *values = {step_for(settings, runs ? now.steps : 1),
                 row_stream(~seed, static_cast<std::int64_t>(now.steps)),
                 runs ? static_cast<std::uint32_t>(rows.get()) : 0};
    });
    *status.mirror = now;
  }
};

struct ReadTallies {
  std::uint64_t* tallies;
  std::uint64_t* out;
  Count count = {tally_count};

  KEYROW_SHARED void operator()(std::size_t i) const { out[i] = add_shared(tallies[i], 0); }
};

}  // namespace keyrow
