#include "table/cpu/index.h"

#include <atomic>
#include <bit>
#include <random>

#include "runtime/error.h"
#include "runtime/parallel.h"
#include "table/cpu/kernels.h"

namespace keyrow::cpu {
namespace {

// At 3 keys in 5 slots, about 5% of keys lie past their home bucket.
constexpr std::size_t most_keys_per_bucket = 3;
constexpr std::size_t probe_grain = 2048;

unsigned bits_for(std::size_t keys) {
  const std::size_t buckets = (keys + most_keys_per_bucket - 1) / most_keys_per_bucket;
  return static_cast<unsigned>(std::bit_width(std::max<std::size_t>(buckets, 2) - 1));
}

std::uint64_t random_salt() {
  std::random_device source;
  return std::uniform_int_distribution<std::uint64_t>()(source);
}

template <class F>
void each_entry(const Buckets& buckets, const F& visit) {
  for (const Bucket& bucket : std::span(buckets.at, buckets.count())) {
    for (unsigned slot = 0; slot < bucket.used; ++slot) visit(bucket.keys[slot], bucket.rows[slot]);
  }
}

}  // namespace

Index::Index(std::size_t capacity)
    : buckets_{.at = nullptr, .bits = 0, .salt = random_salt()}, fewest_bits_(bits_for(capacity)) {
  rehash(fewest_bits_);
}

void Index::rehash(unsigned bits) {
  Pages pages(sizeof(Bucket) << bits);
  const Buckets fresh{
      .at = static_cast<Bucket*>(pages.data()), .bits = bits, .salt = buckets_.salt};
  if (size_ != 0) {
    each_entry(buckets_, [&](Key key, Row row) { fresh.place(fresh.home(key), key, row); });
  }
  pages_ = std::move(pages);
  buckets_ = fresh;
}

std::size_t Index::find(std::span<const Key> keys, std::span<Row> rows) const {
  const auto kernel = kernels().find;
  std::atomic<std::size_t> absent = 0;
  parallel_for(keys.size(), probe_grain, [&](std::size_t begin, std::size_t end) {
    absent += kernel(buckets_, &keys[begin], end - begin, &rows[begin]);
  });
  return absent;
}

std::span<const Key> Index::insert(std::span<const Key> keys, std::span<Row> rows,
                                   std::span<Key> room) {
  if (size_ + room.size() > max_table_rows) {
    fail<std::length_error>("a table holds at most ", max_table_rows, " rows; this one has ", size_,
                            ", and ", room.size(), " keys are new");
  }
  if (const unsigned bits = bits_for(size_ + room.size()); bits > buckets_.bits) rehash(bits);
  const std::size_t next = size_ + 1;
  const std::size_t added =
      kernels().insert(buckets_, keys.data(), keys.size(), next, rows.data(), room.data()) - next;
  size_ += added;
  return room.first(added);
}

void Index::truncate(std::size_t size) noexcept {
  // The latest keys are last in their buckets, and no older key had to pass them.
  for (std::size_t at = 0; at < buckets_.count(); ++at) {
    Bucket& bucket = buckets_.at[at];
    while (bucket.used != 0 && bucket.rows[bucket.used - 1] > size) {
      const unsigned slot = --bucket.used;
      for (auto b = buckets_.home(bucket.keys[slot]); b != at; b = buckets_.next(b)) {
        --buckets_.at[b].passed;
      }
      bucket.rows[slot] = absent_row;
    }
  }
  size_ = size;
}

void Index::trim() noexcept {
  const unsigned bits = std::max(bits_for(size_), fewest_bits_);
  if (bits + 1 >= buckets_.bits) return;
  try {
    rehash(bits);
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the larger array serves too.
  }
}

Buffer<Key> Index::keys() const {
  Buffer<Key> keys(size_);
  each_entry(buckets_, [&](Key key, Row row) { keys[row - 1] = key; });
  return keys;
}

}  // namespace keyrow::cpu
