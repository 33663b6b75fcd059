// A dense, growing array of rows.
#pragma once

#include <algorithm>

#include "runtime/pages.h"

namespace keyrow::cpu {

// Rows start as zeros. There is always room for absent_row.
class RowArray {
 public:
  RowArray(std::size_t width, std::size_t keys) : width_(width) { reserve(keys); }

  void reserve(std::size_t keys) {
    const std::size_t bytes = (keys + 1) * width_ * sizeof(float);
    // Growth copies nothing, so it can go in small steps and claim little address space.
    if (bytes > pages_.size()) pages_.grow(std::max(bytes, pages_.size() + (pages_.size() / 4)));
  }

  [[nodiscard]] std::size_t width() const { return width_; }
  [[nodiscard]] float* row(std::size_t number) const {
    return static_cast<float*>(pages_.data()) + (number * width_);
  }

 private:
  std::size_t width_;
  Pages pages_;
};

}  // namespace keyrow::cpu
