// GPU memory that grows without a copy.
#pragma once

#include <cuda.h>

#include <memory>
#include <vector>

namespace keyrow::cuda {

// A range of addresses, and the memory behind it. Its GPU must be selected when it begins and ends.
class Mapping {
 public:
  // It shares the memory of `start`, if there is one, and allocates the rest.
  Mapping(const Mapping* start, std::size_t bytes);

  [[nodiscard]] void* data() const;

 private:
  struct Piece {
    std::shared_ptr<void> keeper;
    CUmemGenericAllocationHandle handle;
    std::size_t bytes;
  };

  std::vector<Piece> pieces_;
  std::size_t bytes_;
  CUdeviceptr address_ = 0;
  std::shared_ptr<void> range_;
  std::vector<std::shared_ptr<void>> mapped_;
};

}  // namespace keyrow::cuda
