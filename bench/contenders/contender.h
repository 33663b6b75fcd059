// What bench/native.py can ask of a table written in C++.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#define BENCH_EXPORT extern "C" __attribute__((visibility("default")))

namespace bench {

using Keys = std::span<const std::int64_t>;

// Each has a function make_<name>(dim, rows), where rows is what the table will come to hold.
// New rows are drawn from Normal(0, 0.01), and updates are AdamW with its default settings.
class Contender {
 public:
  virtual ~Contender() = default;

  virtual void assign(Keys keys, const float* values) = 0;
  virtual void lookup(Keys keys, float* out) = 0;  // Absent keys read as zeros.
  virtual void insert(Keys keys, float* out) = 0;  // A lookup that adds absent keys.
  virtual void pool(Keys keys, std::span<const std::int64_t> offsets, float* out) = 0;
  virtual void update(Keys keys, const float* grads) = 0;
};

}  // namespace bench
