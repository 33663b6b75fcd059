// Finds, inserts and erases keys a block at a time, so that many cache misses are in flight at
// once.
#include "table/cpu/kernels/target.h"

namespace keyrow::cpu::KEYROW_TARGET {
namespace {

constexpr std::size_t block = 512;
constexpr std::size_t ahead = 32;

// A bit for each slot that holds the key. That may be a free slot, after all those in use.
KEYROW_INLINE unsigned slots_with(const Bucket& bucket, std::int64_t key) {
  const auto words = reg::load<8>(reinterpret_cast<const std::int64_t*>(&bucket));
  return static_cast<unsigned>(to_bits(words == key)) & ((1U << Bucket::slots) - 1);
}

// The key's row if it is in this bucket, else absent_row.
KEYROW_INLINE Row match(const Bucket& bucket, std::int64_t key) {
  const unsigned hits = slots_with(bucket, key);
  // With no hit this reads the last slot and masks it away, which spares a branch.
  const Row row = bucket.rows[std::countr_zero(hits | (1U << (Bucket::slots - 1)))];
  return row & -static_cast<Row>(hits != 0);
}

// Calls visit(i, home) for each of at most `block` keys, with the home bucket fetched ahead.
template <class KeyAt, class Visit>
KEYROW_INLINE void each_home(const Buckets& buckets, std::size_t count, const KeyAt& key_at,
                             const Visit& visit) {
  std::size_t homes[block];
  const auto fetch = [&](std::size_t i) KEYROW_LAMBDA {
    homes[i] = buckets.home(key_at(i));
    __builtin_prefetch(&buckets.at[homes[i]]);
  };
  std::size_t i = 0;
  for (; i < std::min(count, ahead); ++i) fetch(i);
  for (i = 0; i + ahead < count; ++i) {
    fetch(i + ahead);
    visit(i, homes[i]);
  }
  for (; i < count; ++i) visit(i, homes[i]);
}

// Lists the positions at which `values` equals `wanted`, and returns their number.
template <class T>
KEYROW_INLINE std::size_t positions_of(T wanted, const T* values, std::size_t count,
                                       std::uint32_t* out) {
  std::size_t found = 0;
  for (std::size_t at = 0; at < count; at += 32) {
    const auto lanes = reg::load<32>(values + at, count - at)
                           .with_mask(reg::predicate<sizeof(T), 32>::lowest(count - at));
    for (auto bits = to_bits(lanes == wanted); bits != 0; bits &= bits - 1) {
      out[found++] = static_cast<std::uint32_t>(at + std::countr_zero(bits));
    }
  }
  return found;
}

KEYROW_INLINE Row follow(const Buckets& buckets, std::size_t at, std::int64_t key) {
  // After erasures each bucket of a tiny index may have been passed, so one lap is the limit.
  for (std::size_t left = buckets.count();; at = buckets.next(at)) {
    const Row row = match(buckets.at[at], key);
    // One branch for all three. NOLINTNEXTLINE(bugprone-signed-bitwise)
    if ((row != absent_row) | (buckets.at[at].passed == 0) | (--left == 0)) return row;
  }
}

// Calls pass(bucket) for each bucket before a present key's, and then visit(i, bucket, slot).
template <class Pass, class Visit>
KEYROW_INLINE void each_slot(const Buckets& buckets, const std::int64_t* keys, std::size_t count,
                             const Pass& pass, const Visit& visit) {
  for (std::size_t start = 0; start < count; start += block) {
    each_home(
        buckets, std::min(block, count - start),
        [&](std::size_t i) KEYROW_LAMBDA { return keys[start + i]; },
        [&](std::size_t i, std::size_t at) KEYROW_LAMBDA {
          for (;; at = buckets.next(at)) {
            Bucket& bucket = buckets.at[at];
            const unsigned slot = std::countr_zero(slots_with(bucket, keys[start + i]));
            if (slot < bucket.used) return visit(start + i, bucket, slot);
            pass(bucket);
          }
        });
  }
}

}  // namespace

std::size_t find(const Buckets& index, const std::int64_t* keys, std::size_t count, Row* rows) {
  const Buckets buckets = index;
  std::size_t absent = 0;
  for (std::size_t start = 0; start < count; start += block) {
    const std::size_t size = std::min(block, count - start);
    const std::int64_t* const key = keys + start;
    Row* const row = rows + start;

    // The few keys that may lie past their home wait for a second pass, to keep this one straight.
    std::uint8_t waits[block];
    each_home(
        buckets, size, [&](std::size_t i) KEYROW_LAMBDA { return key[i]; },
        [&](std::size_t i, std::size_t home) KEYROW_LAMBDA {
          const Bucket& bucket = buckets.at[home];
          const Row found = match(bucket, key[i]);
          waits[i] = static_cast<std::uint8_t>((found == absent_row) & (bucket.passed != 0));
          row[i] = found;
        });
    std::uint32_t waiting[block];
    const std::size_t waiting_count = positions_of<std::uint8_t>(1, waits, size, waiting);

    const auto after_home = [&](std::size_t w) KEYROW_LAMBDA {
      return buckets.next(buckets.home(key[waiting[w]]));
    };
    for (std::size_t w = 0; w < waiting_count; ++w) __builtin_prefetch(&buckets.at[after_home(w)]);
    for (std::size_t w = 0; w < waiting_count; ++w) {
      row[waiting[w]] = follow(buckets, after_home(w), key[waiting[w]]);
    }
    reg::each_register<Row>(size, [&](std::size_t at, auto mask) KEYROW_LAMBDA {
      absent += count_true(reg::load(row + at, mask) == absent_row);
    });
  }
  return absent;
}

std::size_t insert(const Buckets& index, const std::int64_t* keys, std::size_t count,
                   const Row* vacant, Row* rows, std::int64_t* new_keys) {
  const Buckets buckets = index;
  std::size_t added = 0;
  for (std::size_t start = 0; start < count; start += block) {
    std::uint32_t absent[block];
    const std::size_t absent_count =
        positions_of(absent_row, rows + start, std::min(block, count - start), absent);
    each_home(
        buckets, absent_count, [&](std::size_t a) KEYROW_LAMBDA { return keys[start + absent[a]]; },
        [&](std::size_t a, std::size_t home) KEYROW_LAMBDA {
          const std::int64_t key = keys[start + absent[a]];
          Row row = follow(buckets, home, key);  // It may have come earlier in this batch.
          if (row == absent_row) {
            row = vacant[added];
            buckets.place(home, key, row);
            new_keys[added++] = key;
          }
          rows[start + absent[a]] = row;
        });
  }
  return added;
}

void insert_within(const Buckets& index, std::size_t begin, std::size_t end,
                   const std::int64_t* keys, std::size_t count, const Row* rows, Fate* fates) {
  const Buckets buckets = index;
  for (std::size_t next = 0; next < count;) {
    std::uint32_t mine[block];
    std::size_t size = 0;
    for (; next < count && size + 64 <= block; next += 64) {
      std::uint64_t within = 0;
      for (std::size_t i = std::min<std::size_t>(count - next, 64); i-- > 0;)
        within = (2 * within) + (buckets.home(keys[next + i]) - begin < end - begin ? 1 : 0);
      for (; within != 0; within &= within - 1)
        mine[size++] = static_cast<std::uint32_t>(next + std::countr_zero(within));
    }
    each_home(
        buckets, size, [&](std::size_t m) KEYROW_LAMBDA { return keys[mine[m]]; },
        [&](std::size_t m, std::size_t home) KEYROW_LAMBDA {
          const std::size_t i = mine[m];
          // An earlier copy of the key lies no further on than the first bucket with room.
          for (std::size_t at = home; at != end; ++at) {
            if (match(buckets.at[at], keys[i]) != absent_row)
              return void(fates[i] = Fate::repeated);
            if (buckets.at[at].used != Bucket::slots) return buckets.place(home, keys[i], rows[i]);
          }
          fates[i] = Fate::left;
        });
  }
}

void renumber(const Buckets& index, const std::int64_t* keys, std::size_t count, const Row* rows) {
  each_slot(
      Buckets(index), keys, count, [](Bucket&) KEYROW_LAMBDA {},
      [&](std::size_t i, Bucket& bucket, unsigned slot)
          KEYROW_LAMBDA { bucket.rows[slot] = rows[i]; });
}

void erase(const Buckets& index, const std::int64_t* keys, std::size_t count) {
  each_slot(
      Buckets(index), keys, count, [](Bucket& bucket) KEYROW_LAMBDA { --bucket.passed; },
      [](std::size_t, Bucket& bucket, unsigned slot) KEYROW_LAMBDA { bucket.remove(slot); });
}

void use(const Use& call, const Row* rows, std::size_t count, RowInfo* infos) {
  const auto [clock, increment, increments, share, shares] = call;
  // Each block is picked and fetched while the one before it is still on its way.
  std::size_t picked[2][64];
  std::size_t counts[2] = {};
  for (std::size_t at = 0, turn = 0; at < count + 64; at += 64, turn ^= 1) {
    const std::size_t size = std::min<std::size_t>(count - std::min(at, count), 64);
    const auto lanes = reg::load<64>(rows + std::min(at, count), size);
    // Four rows in turn go to each share, so that two threads never write one pair of cache lines.
    std::uint64_t mine = to_bits(((lanes >> 2) & (shares - 1)) == share);
    if (size < 64) mine &= (std::uint64_t{1} << size) - 1;
    counts[turn] = std::popcount(mine);
    for (std::size_t* entry = picked[turn]; mine != 0; mine &= mine - 1, ++entry) {
      *entry = at + std::countr_zero(mine);
      __builtin_prefetch(infos + rows[*entry], 1);
    }
    for (std::size_t i = 0; i < counts[turn ^ 1]; ++i) {
      const std::size_t entry = picked[turn ^ 1][i];
      RowInfo& info = infos[rows[entry]];
      info.counter += increments != nullptr ? increments[entry] : increment;
      info.last_use = clock;
    }
  }
}

}  // namespace keyrow::cpu::KEYROW_TARGET
