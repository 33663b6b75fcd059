// The forms in which Python gives bags.
#pragma once

#include "arrays.h"
#include "keyrow/options.h"

namespace keyrow::python {

// With no offsets, each row of the keys is a bag, or each key if they have one axis. With
// `starts_only`, the last bag's end is left out.
inline std::vector<std::int64_t> bag_offsets(const Input<Key>& keys, nb::handle array,
                                             bool starts_only) {
  std::vector<std::int64_t> offsets;
  if (array.is_none()) {
    offsets.resize(keys.shape.at(0) + 1);
    const std::size_t length = keys.shape.size() == 1 ? 1 : keys.shape[1];
    for (std::size_t bag = 0; bag < offsets.size(); ++bag) {
      offsets[bag] = static_cast<std::int64_t>(bag * length);
    }
    return offsets;
  }
  const Input<std::int64_t> given(array, "offsets");
  offsets.reserve(given.span().size() + 1);
  offsets.assign(given.span().begin(), given.span().end());
  // Keys with no bag to go in are left for the table to refuse.
  if (starts_only && (!offsets.empty() || keys.span().empty())) {
    offsets.push_back(static_cast<std::int64_t>(keys.span().size()));
  }
  return offsets;
}

}  // namespace keyrow::python
