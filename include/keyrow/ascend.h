// Tables to and from the bucket image of Ascend's hash table operators. See docs/ascend.md.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "keyrow/table.h"

namespace keyrow::ascend {

// The arrays of moments are [bucket_count, dim]. Those that the optimizer lacks are empty.
template <template <class> class Array>
struct BasicBuckets {
  Array<std::uint8_t> image;
  Array<float> m;
  Array<float> v;
  Array<float> max_v;
  // Each beta to the power of the steps taken.
  std::optional<double> beta1_power;
  std::optional<double> beta2_power;
};

// It owns its arrays.
using Buckets = BasicBuckets<Buffer>;
// The caller owns its arrays.
using BucketsView = BasicBuckets<View>;

// The size of one bucket of the image.
constexpr std::size_t bucket_bytes(std::size_t dim) { return 24 + (4 * (dim + (dim % 2))); }

// MurmurHash3_x86_32 of the key's eight bytes, with seed 0.
std::uint32_t hash(Key key);

// The moments and powers are given if the table's optimizer is AdamW.
Buckets to_buckets(const Table& table, std::size_t bucket_count);

// With moments, the optimizer must be AdamW, and if none is given it is the default one. The step
// count is then worked out from the powers, unless it is given. Only amsgrad reads max_v.
Table from_buckets(const BucketsView& buckets, std::size_t dim, TableOptions options = {},
                   std::optional<std::uint64_t> step_count = std::nullopt);

}  // namespace keyrow::ascend
