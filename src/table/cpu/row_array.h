// Dense arrays that grow with the number of rows. Elements start as zeros.
#pragma once

#include <algorithm>

#include "runtime/pages.h"
#include "table/elements.h"

namespace keyrow::cpu {

// Growth copies nothing, so it can go in small steps and claim little address space.
inline void reserve_bytes(Pages& pages, std::size_t bytes) {
  if (bytes > pages.size()) pages.grow(std::max(bytes, pages.size() + (pages.size() / 4)));
}

class RowArray {
 public:
  RowArray(std::size_t width, Dtype dtype, std::size_t rows) : width_(width), dtype_(dtype) {
    reserve(rows);
  }

  void reserve(std::size_t rows) { reserve_bytes(pages_, rows * row_bytes()); }

  [[nodiscard]] std::size_t width() const { return width_; }
  [[nodiscard]] Dtype dtype() const { return dtype_; }
  [[nodiscard]] std::size_t row_bytes() const { return width_ * size_of(dtype_); }
  [[nodiscard]] Target row(std::size_t number) const {
    return Target{.data = pages_.data(), .dtype = dtype_} + (number * width_);
  }

 private:
  std::size_t width_;
  Dtype dtype_;
  Pages pages_;
};

}  // namespace keyrow::cpu
