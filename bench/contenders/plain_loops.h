// The loops of the C++ peers: OpenMP over keys, vectorised by the compiler, with no prefetch.
#pragma once

#include <algorithm>
#include <cmath>

#include "contender.h"
#include "runtime/pages.h"
#include "table/hash.h"

namespace bench {

inline constexpr std::size_t no_slot = ~std::size_t{0};

// The peers get the same staggered huge pages as keyrow.
class Floats {
 public:
  Floats(std::size_t rows, std::size_t width)
      : pages_(rows * width * sizeof(float)), width_(width) {}

  float* operator[](std::size_t row) const {
    return static_cast<float*>(pages_.data()) + (row * width_);
  }

 private:
  keyrow::Pages pages_;
  std::size_t width_;
};

// Rows and moments by row number, with each row's two moments side by side.
class DenseRows {
 public:
  DenseRows(std::size_t dim, std::size_t rows)
      : dim_(dim), values_(rows, dim), moments_(rows, 2 * dim) {}

  [[nodiscard]] float* values(std::size_t slot) const { return values_[slot]; }
  [[nodiscard]] float* m(std::size_t slot) const { return moments_[slot]; }
  [[nodiscard]] float* v(std::size_t slot) const { return moments_[slot] + dim_; }

 private:
  std::size_t dim_;
  Floats values_;
  Floats moments_;
};

// A Map has find(key, position), add(key, position, is_new), values, m and v of a slot, and says
// whether adds may run side by side. The update takes distinct keys only: it does not look for
// duplicates, as keyrow must.
template <class Map>
class PlainLoops final : public Contender {
 public:
  PlainLoops(std::size_t dim, std::size_t rows) : dim_(dim), map_(dim, rows) {}

  Map& map() { return map_; }

  // Each beta to the power of the steps taken.
  void resume(double power1, double power2) {
    power1_ = power1;
    power2_ = power2;
  }

  void assign(Keys keys, const float* values) override {
    add(keys,
        [&](std::size_t i, float* row, bool) { std::copy_n(values + (i * dim_), dim_, row); });
  }

  void insert(Keys keys, float* out) override {
    add(keys, [&](std::size_t i, float* row, bool is_new) {
      if (is_new) draw(keys[i], row);
      copy(row, out + (i * dim_));
    });
  }

  void lookup(Keys keys, float* out) override {
#pragma omp parallel for
    for (std::size_t i = 0; i < keys.size(); ++i) {
      if (const std::size_t slot = map_.find(keys[i], i); slot != no_slot) {
        copy(map_.values(slot), out + (i * dim_));
      } else {
        std::fill_n(out + (i * dim_), dim_, 0.0F);
      }
    }
  }

  void pool(Keys keys, std::span<const std::int64_t> offsets, float* out) override {
#pragma omp parallel for
    for (std::size_t bag = 0; bag < offsets.size() - 1; ++bag) {
      float* const sum = out + (bag * dim_);
      std::fill_n(sum, dim_, 0.0F);
      for (std::int64_t i = offsets[bag]; i < offsets[bag + 1]; ++i) {
        const float* const row = map_.values(map_.find(keys[i], i));
#pragma omp simd
        for (std::size_t c = 0; c < dim_; ++c) sum[c] += row[c];
      }
    }
  }

  void update(Keys keys, const float* grads) override {
    resume(power1_ * 0.9, power2_ * 0.999);
    const auto rate = static_cast<float>(1e-3 / (1 - power1_));
    const auto correction = static_cast<float>(1 / std::sqrt(1 - power2_));
#pragma omp parallel for firstprivate(rate, correction)
    for (std::size_t i = 0; i < keys.size(); ++i) {
      const std::size_t slot = map_.find(keys[i], i);
      float* const w = map_.values(slot);
      float* const m = map_.m(slot);
      float* const v = map_.v(slot);
      const float* const g = grads + (i * dim_);
#pragma omp simd
      for (std::size_t c = 0; c < dim_; ++c) {
        m[c] = (0.9F * m[c]) + (0.1F * g[c]);
        v[c] = (0.999F * v[c]) + (0.001F * g[c] * g[c]);
        w[c] = (w[c] * 0.99999F) - (rate * m[c] / ((std::sqrt(v[c]) * correction) + 1e-8F));
      }
    }
  }

 private:
  void copy(const float* from, float* to) const {
#pragma omp simd
    for (std::size_t c = 0; c < dim_; ++c) to[c] = from[c];
  }

  // The sum of four random bytes: only roughly normal, and far cheaper than keyrow's draw.
  void draw(std::int64_t key, float* row) const {
    const auto stream = static_cast<std::uint32_t>(keyrow::mix(key));
#pragma omp simd
    for (std::uint32_t c = 0; c < static_cast<std::uint32_t>(dim_); ++c) {
      std::uint32_t x = (stream + c) * 0x9E3779B9U;
      x = (x ^ (x >> 15)) * 0x735A2D97U;
      x = (x & 0x00FF00FFU) + ((x >> 8) & 0x00FF00FFU);
      row[c] =
          static_cast<float>(static_cast<int>((x & 0xFFFFU) + (x >> 16)) - 510) * (0.01F / 147.8F);
    }
  }

  template <class F>
  void add(Keys keys, const F& use) {
    if constexpr (Map::concurrent) {
#pragma omp parallel for
      for (std::size_t i = 0; i < keys.size(); ++i) {
        bool is_new = false;
        float* const row = map_.values(map_.add(keys[i], i, is_new));
        use(i, row, is_new);
      }
    } else {  // One thread fills the map, and all write the rows.
      const keyrow::Pages scratch(keys.size() * sizeof(std::pair<float*, bool>));
      auto* const found = static_cast<std::pair<float*, bool>*>(scratch.data());
      for (std::size_t i = 0; i < keys.size(); ++i) {
        found[i].first = map_.values(map_.add(keys[i], i, found[i].second));
      }
#pragma omp parallel for
      for (std::size_t i = 0; i < keys.size(); ++i) use(i, found[i].first, found[i].second);
    }
  }

  std::size_t dim_;
  Map map_;
  double power1_ = 1;
  double power2_ = 1;
};

}  // namespace bench
