// The start of an array of numbers, whose type is known at run time.
#pragma once

#include "keyrow/options.h"

namespace keyrow {

struct Source {
  const void* data;
  Dtype dtype = Dtype::float32;
};

struct Target {
  void* data;
  Dtype dtype = Dtype::float32;

  [[nodiscard]] Target operator+(std::size_t elements) const {
    return {.data = static_cast<std::byte*>(data) + (elements * size_of(dtype)), .dtype = dtype};
  }
  operator Source() const { return {.data = data, .dtype = dtype}; }
};

}  // namespace keyrow
