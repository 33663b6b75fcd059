// Seeded inputs.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <random>
#include <vector>

#include "keyrow/options.h"

namespace keyrow::test {

using Keys = std::vector<Key>;
using Floats = std::vector<float>;

class Random {
 public:
  explicit Random(std::uint64_t seed) : engine_(seed) {}

  std::size_t below(std::size_t limit) { return engine_() % limit; }

  bool one_in(std::size_t count) { return below(count) == 0; }

  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }

  Keys keys(std::size_t count) {
    Keys out(count);
    for (Key& key : out) key = static_cast<Key>(engine_());
    return out;
  }

  Keys pick(const Keys& from, std::size_t count) {
    Keys out(count);
    for (Key& key : out) key = from[below(1 + below(from.size()))];
    return out;
  }

  Floats floats(std::size_t count) {
    std::normal_distribution<float> normal;
    Floats out(count);
    for (float& value : out) value = normal(engine_);
    return out;
  }

  std::vector<std::int64_t> offsets(std::size_t bags, std::size_t keys) {
    std::vector<std::int64_t> out{0, static_cast<std::int64_t>(keys)};
    while (out.size() <= bags) out.push_back(static_cast<std::int64_t>(below(keys + 1)));
    std::ranges::sort(out);
    return out;
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace keyrow::test
