// The bucket baseline: Ascend's table on a CPU. Each of 2N buckets holds a key and its row, probing
// is linear, and the moments are separate arrays indexed by bucket.
#pragma once

#include <atomic>
#include <bit>
#include <cstring>

#include "plain_loops.h"

namespace bench {

// MurmurHash3_x86_32 of the key's eight bytes, with seed 0.
inline std::uint32_t murmur3(std::int64_t key) {
  std::uint32_t h = 0;
  for (const unsigned shift : {0, 32}) {
    const auto word = static_cast<std::uint32_t>(static_cast<std::uint64_t>(key) >> shift);
    h ^= std::rotl(word * 0xCC9E2D51U, 15) * 0x1B873593U;
    h = (std::rotl(h, 13) * 5) + 0xE6546B64U;
  }
  h ^= 8;
  h = (h ^ (h >> 16)) * 0x85EBCA6BU;
  h = (h ^ (h >> 13)) * 0xC2B2AE35U;
  return h ^ (h >> 16);
}

class BucketArray {
 public:
  static constexpr bool concurrent = true;

  BucketArray(std::size_t dim, std::size_t rows)
      : count_(static_cast<std::uint32_t>(2 * rows)),
        buckets_(count_, header_floats + dim + (dim % 2)),
        m_(count_, dim),
        v_(count_, dim) {}

  // Takes over a bucket image of as many buckets, with its moments.
  void load(std::span<const std::uint8_t> image, std::span<const float> m,
            std::span<const float> v) {
    std::memcpy(buckets_[0], image.data(), image.size());
    std::ranges::copy(m, m_[0]);
    std::ranges::copy(v, v_[0]);
  }

  [[nodiscard]] std::size_t find(std::int64_t key, std::size_t) const {
    for (std::uint32_t at = murmur3(key) % count_; header(at).flags != 0; at = next(at)) {
      if (header(at).key == key) return at;
    }
    return no_slot;
  }

  std::size_t add(std::int64_t key, std::size_t, bool& is_new) {
    for (std::uint32_t at = murmur3(key) % count_;; at = next(at)) {
      Header& bucket = header(at);
      const std::atomic_ref written(bucket.state);
      is_new = std::atomic_ref(bucket.flags).exchange(valid) == 0;
      if (is_new) {
        bucket.key = key;
        written.store(1, std::memory_order_release);
      }
      while (written.load(std::memory_order_acquire) == 0) {
      }
      if (bucket.key == key) return at;
    }
  }

  [[nodiscard]] float* values(std::size_t slot) const { return buckets_[slot] + header_floats; }
  [[nodiscard]] float* m(std::size_t slot) const { return m_[slot]; }
  [[nodiscard]] float* v(std::size_t slot) const { return v_[slot]; }

 private:
  struct Header {
    std::int64_t key;
    std::uint64_t counter;
    std::int32_t state;
    std::uint8_t spare[3];
    std::uint8_t flags;
  };
  static constexpr std::size_t header_floats = sizeof(Header) / sizeof(float);
  static constexpr std::uint8_t valid = 1;

  [[nodiscard]] Header& header(std::size_t at) const {
    return *reinterpret_cast<Header*>(buckets_[at]);
  }
  [[nodiscard]] std::uint32_t next(std::uint32_t at) const { return at + 1 == count_ ? 0 : at + 1; }

  std::uint32_t count_;
  Floats buckets_;
  Floats m_;
  Floats v_;
};

}  // namespace bench
