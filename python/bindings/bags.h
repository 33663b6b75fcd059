// The forms in which Python gives bags.
#pragma once

#include "arrays.h"
#include "table/checks.h"

namespace keyrow::python {

// With no offsets, each row of the keys is a bag, or each key if they have one axis. With
// `starts_only`, the last bag's end is left out.
class Bags {
 public:
  Bags(const Input<Key>& keys, nb::handle array, bool starts_only, Device table)
      : starts_only(starts_only && !array.is_none()) {
    if (!array.is_none()) {
      offsets = given_.emplace(array, "offsets", table).span();
      return;
    }
    made_ = Buffer<std::int64_t>(keys.shape.at(0) + 1);
    const std::size_t length = keys.shape.size() == 1 ? 1 : keys.shape[1];
    for (std::size_t bag = 0; bag < made_.size(); ++bag) {
      made_[bag] = static_cast<std::int64_t>(bag * length);
    }
    offsets = made_;
  }

  [[nodiscard]] std::size_t count() const { return bag_count(offsets.size(), starts_only); }

  std::span<const std::int64_t> offsets;
  bool starts_only;

 private:
  std::optional<Input<std::int64_t>> given_;
  Buffer<std::int64_t> made_;
};

}  // namespace keyrow::python
