#include "table/cpu/index.h"

#include <atomic>
#include <bit>
#include <numeric>

#include "keyrow/buffer.h"
#include "runtime/parallel.h"
#include "table/cpu/kernels.h"
#include "table/salt.h"

namespace keyrow::cpu {
namespace {

// At 3 keys in 5 slots, about 5% of keys lie past their home bucket.
constexpr std::size_t most_keys_per_bucket = 3;
constexpr std::size_t probe_grain = 2048;
constexpr std::size_t buckets_per_discard = std::size_t{1} << 16;

unsigned bits_for(std::size_t keys) {
  const std::size_t buckets = (keys + most_keys_per_bucket - 1) / most_keys_per_bucket;
  return static_cast<unsigned>(std::bit_width(std::max<std::size_t>(buckets, 2) - 1));
}

void place_padding(const Buckets& buckets, std::optional<Key> key) {
  if (key) buckets.place(buckets.home(*key), *key, padding_row);
}

}  // namespace

Index::Index(std::size_t capacity, std::optional<Key> padding_key)
    : pages_(sizeof(Bucket) << bits_for(capacity)),
      buckets_{.at = static_cast<Bucket*>(pages_.data()),
               .bits = bits_for(capacity),
               .salt = random_salt()},
      fewest_bits_(buckets_.bits) {
  place_padding(buckets_, padding_key);
}

void Index::rehash(unsigned bits) {
  Pages pages(sizeof(Bucket) << bits);
  const Buckets fresh{
      .at = static_cast<Bucket*>(pages.data()), .bits = bits, .salt = buckets_.salt};
  for (std::size_t at = 0; at < buckets_.count(); ++at) {
    const Bucket& bucket = buckets_.at[at];
    for (unsigned slot = 0; slot < bucket.used; ++slot) {
      fresh.place(fresh.home(bucket.keys[slot]), bucket.keys[slot], bucket.rows[slot]);
    }
    // Both arrays are walked in order, so the peak is little more than the larger one.
    if ((at + 1) % buckets_per_discard == 0) pages_.discard((at + 1) * sizeof(Bucket));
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
                                   std::span<const Row> vacant, std::span<Key> room) {
  if (const unsigned bits = bits_for(size_ + room.size()); bits > buckets_.bits) rehash(bits);
  const std::size_t added =
      kernels().insert(buckets_, keys.data(), keys.size(), vacant.data(), rows.data(), room.data());
  size_ += added;
  return room.first(added);
}

void Index::erase(std::span<const Key> keys) noexcept {
  kernels().erase(buckets_, keys.data(), keys.size());
  size_ -= keys.size();
}

void Index::trim() noexcept {
  const unsigned bits = std::max(bits_for(size_), fewest_bits_);
  if (bits + 1 >= buckets_.bits) return;
  try {
    rehash(bits);
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the larger array serves too.
  }
}

std::span<const Key> number_distinct(std::span<const Key> keys, std::optional<Key> padding_key,
                                     std::span<Row> rows, std::span<Key> room) {
  const unsigned bits = bits_for(keys.size());
  Buffer<Bucket> memory(std::size_t{1} << bits);
  std::ranges::fill(memory, Bucket{});
  const Buckets buckets{.at = memory.data(), .bits = bits, .salt = random_salt()};
  place_padding(buckets, padding_key);
  Buffer<Row> vacant(keys.size());
  std::iota(vacant.begin(), vacant.end(), first_row);
  std::ranges::fill(rows, absent_row);
  return room.first(
      kernels().insert(buckets, keys.data(), keys.size(), vacant.data(), rows.data(), room.data()));
}

}  // namespace keyrow::cpu
