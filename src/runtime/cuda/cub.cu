#include <cub/device/device_radix_sort.cuh>

#include "runtime/cuda/cub.h"

namespace keyrow::cuda {

cudaError_t cub_sort(void* work, std::size_t& bytes, Driver::Pairs from, Driver::Pairs to,
                     std::size_t count, int bits, Stream stream) {
  return cub::DeviceRadixSort::SortPairs(work, bytes, from.keys, to.keys, from.values, to.values,
                                         static_cast<std::uint32_t>(count), 0, bits, stream);
}

}  // namespace keyrow::cuda
