// Finds and inserts keys a block at a time, so that many cache misses are in flight at once.
#include "table/cpu/kernels/target.h"

namespace keyrow::cpu::KEYROW_TARGET {
namespace {

constexpr std::size_t block = 512;
constexpr std::size_t ahead = 32;

// The key's row if it is in this bucket, else absent_row.
KEYROW_INLINE Row match(const Bucket& bucket, std::int64_t key) {
  const auto words = reg::load<8>(reinterpret_cast<const std::int64_t*>(&bucket));
  const auto hits = static_cast<unsigned>(to_bits(words == key)) & ((1U << Bucket::slots) - 1);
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
  for (;; at = buckets.next(at)) {
    const Row row = match(buckets.at[at], key);
    if ((row != absent_row) | (buckets.at[at].passed == 0)) return row;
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
                   std::size_t next, Row* rows, std::int64_t* new_keys) {
  const Buckets buckets = index;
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
            row = static_cast<Row>(next++);
            buckets.place(home, key, row);
            *new_keys++ = key;
          }
          rows[start + absent[a]] = row;
        });
  }
  return next;
}

}  // namespace keyrow::cpu::KEYROW_TARGET
