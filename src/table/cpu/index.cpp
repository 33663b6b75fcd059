#include "table/cpu/index.h"

#include <atomic>
#include <bit>
#include <numeric>

#include "keyrow/buffer.h"
#include "keyrow/runtime.h"
#include "runtime/parallel.h"
#include "table/cpu/kernels.h"
#include "table/salt.h"

namespace keyrow::cpu {
namespace {

// At 3 keys in 5 slots, about 5% of keys lie past their home bucket.
constexpr std::size_t most_keys_per_bucket = 3;
constexpr std::size_t probe_grain = 2048;
constexpr std::size_t insert_grain = 16384;
constexpr std::size_t sampled_keys = 4096;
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
      fewest_bits_(buckets_.bits),
      padded_(padding_key.has_value()) {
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
  if (size_ == 0 && !padded_) {
    std::ranges::fill(rows, absent_row);
    return keys.size();
  }
  const auto kernel = kernels().find;
  std::atomic<std::size_t> absent = 0;
  parallel_for(keys.size(), probe_grain, [&](std::size_t begin, std::size_t end) {
    absent += kernel(buckets_, &keys[begin], end - begin, &rows[begin]);
  });
  return absent;
}

std::span<const Key> Index::insert(std::span<const Key> keys, std::span<Row> rows,
                                   std::span<const Row> vacant, std::span<Key> room) {
  const std::size_t shares =
      std::min({room.size() / insert_grain, most_shares, static_cast<std::size_t>(num_threads())});
  Buffer<Fate> fates(shares > 1 ? room.size() : 0);
  if (const unsigned bits = bits_for(size_ + room.size()); bits > buckets_.bits) rehash(bits);

  // With repeats, threads take longer than one does. The first keys tell whether to expect any.
  const std::size_t head = shares > 1 ? sampled_keys : keys.size();
  const auto absent =
      shares > 1 ? static_cast<std::size_t>(std::ranges::count(rows.first(head), absent_row)) : 0;
  const auto alone = [&](std::size_t first, std::size_t count, std::size_t added) {
    return kernels().insert(buckets_, keys.data() + first, count, vacant.data() + added,
                            rows.data() + first, room.data() + added);
  };
  std::size_t added = alone(0, head, 0);
  if (shares > 1 && added == absent) {
    added += insert_in_shares(shares, keys.subspan(head), rows.subspan(head), vacant.subspan(added),
                              room.subspan(added), fates);
  } else {
    added += alone(head, keys.size() - head, added);
  }
  size_ += added;
  return room.first(added);
}

// Each thread takes a range of buckets, and gives rows as if no key came twice. If one did, the
// rows are put right, so the result is that of one thread.
std::size_t Index::insert_in_shares(std::size_t shares, std::span<const Key> keys,
                                    std::span<Row> rows, std::span<const Row> vacant,
                                    std::span<Key> room, std::span<Fate> fates) {
  const Kernels& kernel = kernels();
  if (room.size() == keys.size()) {
    parallel_for(keys.size(), insert_grain, [&](std::size_t begin, std::size_t end) {
      std::copy_n(&keys[begin], end - begin, &room[begin]);
      std::copy_n(&vacant[begin], end - begin, &rows[begin]);
    });
  } else {
    for (std::size_t i = 0, absent = 0; absent < room.size(); ++i) {
      room[absent] = keys[i];
      const bool is_absent = rows[i] == absent_row;
      rows[i] = is_absent ? vacant[absent] : rows[i];
      absent += static_cast<std::size_t>(is_absent);
    }
  }
  std::ranges::fill(fates, Fate::placed);
  parallel_tasks(shares, [&, count = buckets_.count()](std::size_t share) {
    kernel.insert_within(buckets_, count * share / shares, count * (share + 1) / shares,
                         room.data(), room.size(), vacant.data(), fates.data());
  });

  fates = fates.first(room.size());
  for (auto at = fates.begin(); (at = std::find(at, fates.end(), Fate::left)) != fates.end();) {
    const auto i = static_cast<std::size_t>(at - fates.begin());
    Row row = absent_row;
    const bool is_new = kernel.insert(buckets_, &room[i], 1, &vacant[i], &row, &room[i]) != 0;
    *at = is_new ? Fate::placed : Fate::repeated;
  }
  if (std::ranges::count(fates, Fate::repeated) == 0) return room.size();

  std::size_t added = 0;
  for (std::size_t i = 0; i < room.size(); ++i) {
    room[added] = room[i];
    added += static_cast<std::size_t>(fates[i] == Fate::placed);
  }
  parallel_for(added, probe_grain, [&](std::size_t begin, std::size_t end) {
    kernel.renumber(buckets_, &room[begin], end - begin, &vacant[begin]);
  });
  find(keys, rows);
  return added;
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
