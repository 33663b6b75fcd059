// Finds, inserts and erases keys a block at a time, so that many cache misses are in flight at
// once.
#include "cpu/kernels/target.h"
#include "pipeline/published.h"

namespace keyrow::cpu::KEYROW_TARGET {
namespace {

constexpr std::size_t block = 2048;
constexpr std::size_t ahead = 64;  // In a skewed batch, only a third of these miss the cache.

// A bit for each entry that holds the key. That may be a free entry, after all those in use.
KEYROW_INLINE unsigned entries_with(const Bucket& bucket, Key key) {
  const auto words = reg::load<8>(reinterpret_cast<const std::int64_t*>(&bucket));
  return static_cast<unsigned>(to_bits(words == key)) & ((1U << Bucket::entries) - 1);
}

// The key's slot if it is in this bucket, else absent_slot.
KEYROW_INLINE Slot match(const Bucket& bucket, Key key) {
  const unsigned hits = entries_with(bucket, key);
  // With no hit this reads the last entry and masks it away, which spares a branch.
  const Slot slot = bucket.slots[std::countr_zero(hits | (1U << (Bucket::entries - 1)))];
  return slot & -static_cast<Slot>(hits != 0);
}

template <class Fetch, class Visit>
KEYROW_INLINE void fetching_ahead(std::size_t count, const Fetch& fetch, const Visit& visit) {
  std::size_t i = 0;
  for (; i < std::min(count, ahead); ++i) fetch(i);
  for (i = 0; i + ahead < count; ++i) {
    fetch(i + ahead);
    fetch(i + (ahead / 2));  // A core that has too many misses under way drops a prefetch.
    visit(i);
  }
  for (; i < count; ++i) visit(i);
}

// Calls visit(i, home) for each of at most `block` keys, with the home bucket fetched ahead.
template <class KeyAt, class Visit>
KEYROW_INLINE void each_home(const Buckets& buckets, std::size_t count, const KeyAt& key_at,
                             const Visit& visit) {
  std::size_t homes[block];
  for (std::size_t i = 0; i < count; ++i) homes[i] = buckets.home(key_at(i));  // It vectorizes.
  fetching_ahead(
      count, [&](std::size_t i) KEYROW_LAMBDA { __builtin_prefetch(&buckets.at[homes[i]]); },
      [&](std::size_t i) KEYROW_LAMBDA { visit(i, homes[i]); });
}

// A few keys on their way through a published index. Each step fetches what the next one reads,
// and has its arithmetic in a loop of its own, which vectorizes.
struct Flight {
  static constexpr std::size_t size = 16;

  Key keys[size];
  std::uint64_t hashes[size];
  std::uint32_t buckets[size];
  std::uint32_t places[size];
  std::uint32_t cells[size];       // The home of a key's change. If it surely has none, 0.
  std::uint32_t may_differ[size];  // All ones, or 0.

  KEYROW_INLINE void start(const PublishedIndex& index, const Key* from, std::size_t count) {
    store(keys, reg::load<size>(from, count));
    for (std::size_t i = 0; i < size; ++i)
      buckets[i] = index.file.bucket(hashes[i] = index.file.hash(keys[i]));
    for (const std::uint32_t bucket : buckets) __builtin_prefetch(index.file.pilots + bucket);
    if (index.cells == 0) return;
    for (const std::uint64_t hash : hashes)
      __builtin_prefetch(index.filter + scaled_to(hash, index.cells));
  }

  KEYROW_INLINE void place(const PublishedIndex& index) {
    for (std::size_t i = 0; i < size; ++i) {
      places[i] = index.file.part_of(buckets[i]).place(hashes[i], index.file.pilots[buckets[i]]);
      __builtin_prefetch(index.keys + std::min(places[i], index.size));
    }
    if (index.cells == 0) return;
    for (std::size_t i = 0; i < size; ++i) {
      const std::uint32_t home = scaled_to(hashes[i], index.cells);
      may_differ[i] = -static_cast<std::uint32_t>(
          (index.filter[home] & PublishedIndex::filter_bit(hashes[i])) != 0);
      cells[i] = home & may_differ[i];
      __builtin_prefetch(index.changes + cells[i]);
    }
  }

  KEYROW_INLINE void finish(const PublishedIndex& index, Slot* slots, std::size_t count) const {
    count = std::min(count, size);
    for (std::size_t i = 0; i < count; ++i) slots[i] = index.in_file(keys[i], places[i]);
    // Few keys need a search, so those wait for a loop of their own.
    unsigned left = 0;
    if (index.padded)
      left = static_cast<unsigned>(to_bits(reg::load<size>(keys) == index.padding_key));
    for (std::size_t i = 0; index.cells != 0 && i < count; ++i) {
      const Change& cell = index.changes[cells[i]];
      const Slot found = -(static_cast<Slot>(cell.used) & static_cast<Slot>(cell.key == keys[i]));
      slots[i] = (cell.slot & found) | (slots[i] & ~found);
      left |= may_differ[i] & ~found & (1U << i);
    }
    for (left &= (1U << count) - 1; left != 0; left &= left - 1) {
      const int i = std::countr_zero(left);
      slots[i] = index.find(keys[i], hashes[i], places[i]);
    }
  }
};

KEYROW_INLINE std::size_t count_absent(const Slot* slots, std::size_t count) {
  std::size_t absent = 0;
  reg::each_register<Slot>(count, [&](std::size_t at, auto mask) KEYROW_LAMBDA {
    absent += count_true(reg::load(slots + at, mask) == absent_slot);
  });
  return absent;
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

KEYROW_INLINE Slot follow(const Buckets& buckets, std::size_t at, Key key) {
  // After erasures each bucket of a tiny index may have been passed, so one lap is the limit.
  for (std::size_t left = buckets.part_mask + 1;; at = buckets.next(at)) {
    const Slot slot = match(buckets.at[at], key);
    // One branch for all three. NOLINTNEXTLINE(*-signed-bitwise)
    if ((slot != absent_slot) | (buckets.at[at].passed == 0) | (--left == 0)) return slot;
  }
}

// Calls visit(item, home) for any number of keys.
template <class Visit>
KEYROW_INLINE void each_key(const Buckets& buckets, const KeyItem* items, std::size_t count,
                            const Visit& visit) {
  for (std::size_t start = 0; start < count; start += block) {
    each_home(
        buckets, std::min(block, count - start),
        [&](std::size_t i) KEYROW_LAMBDA { return Key{items[start + i].key}; },
        [&](std::size_t i, std::size_t home) KEYROW_LAMBDA { visit(items[start + i], home); });
  }
}

}  // namespace

std::size_t find(const Buckets& index, const Key* keys, std::size_t count, Slot* slots) {
  const Buckets buckets = index;
  std::size_t absent = 0;
  for (std::size_t start = 0; start < count; start += block) {
    const std::size_t size = std::min(block, count - start);
    const Key* const key = keys + start;
    Slot* const slot = slots + start;

    // The few keys that may lie past their home wait for a second pass, to keep this one straight.
    std::uint8_t waits[block];
    each_home(
        buckets, size, [&](std::size_t i) KEYROW_LAMBDA { return key[i]; },
        [&](std::size_t i, std::size_t home) KEYROW_LAMBDA {
          const Bucket& bucket = buckets.at[home];
          const Slot found = match(bucket, key[i]);
          waits[i] = static_cast<std::uint8_t>((found == absent_slot) & (bucket.passed != 0));
          slot[i] = found;
        });
    std::uint32_t waiting[block];
    const std::size_t waiting_count = positions_of<std::uint8_t>(1, waits, size, waiting);

    const auto after_home = [&](std::size_t w) KEYROW_LAMBDA {
      return buckets.next(buckets.home(key[waiting[w]]));
    };
    for (std::size_t w = 0; w < waiting_count; ++w) __builtin_prefetch(&buckets.at[after_home(w)]);
    for (std::size_t w = 0; w < waiting_count; ++w) {
      slot[waiting[w]] = follow(buckets, after_home(w), key[waiting[w]]);
    }
    absent += count_absent(slot, size);
  }
  return absent;
}

std::size_t find_published(const PublishedIndex& given, const Key* keys, std::size_t count,
                           Slot* slots) {
  const PublishedIndex index = given;
  constexpr std::size_t to_place = 2 * Flight::size;
  constexpr std::size_t to_finish = 6 * Flight::size;
  Flight ring[8];
  const auto flight = [&](std::size_t at) KEYROW_LAMBDA { return &ring[at / Flight::size % 8]; };
  // The arithmetic of some keys fills the wait for others. Before its turn, a step's number wraps.
  for (std::size_t at = 0; at < count + to_finish; at += Flight::size) {
    if (at < count) flight(at)->start(index, keys + at, count - at);
    if (const std::size_t i = at - to_place; i < count) flight(i)->place(index);
    if (const std::size_t i = at - to_finish; i < count)
      flight(i)->finish(index, slots + i, count - i);
  }
  return count_absent(slots, count);
}

void insert(const Buckets& index, const KeyItem* items, std::size_t count) {
  const Buckets buckets = index;
  each_key(buckets, items, count, [&](KeyItem item, std::size_t home) KEYROW_LAMBDA {
    buckets.place(home, item.key, item.number);
  });
}

void erase(const Buckets& index, const KeyItem* items, std::size_t count) {
  const Buckets buckets = index;
  each_key(buckets, items, count, [&](KeyItem item, std::size_t at) KEYROW_LAMBDA {
    for (;; at = buckets.next(at)) {
      Bucket& bucket = buckets.at[at];
      const unsigned entry = std::countr_zero(entries_with(bucket, item.key));
      if (entry < bucket.used) return bucket.remove(entry);
      --bucket.passed;
    }
  });
}

}  // namespace keyrow::cpu::KEYROW_TARGET
