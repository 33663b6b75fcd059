#include "runtime/cuda/mapping.h"

#include <bit>

#include "runtime/cuda/checked.h"

namespace keyrow::cuda {
namespace {

std::shared_ptr<void> at_end(auto undo) {
  return {nullptr, [undo](void*) { undo(); }};
}

}  // namespace

Mapping::Mapping(const Mapping* start, std::size_t bytes) : bytes_(bytes) {
  const auto release = KEYROW_DRIVER(cuMemRelease);
  const auto free = KEYROW_DRIVER(cuMemAddressFree);
  const auto unmap = KEYROW_DRIVER(cuMemUnmap);
  CUmemLocation gpu{.type = CU_MEM_LOCATION_TYPE_DEVICE};
  KEYROW_CHECKED(cudaGetDevice, &gpu.id);

  if (start != nullptr) pieces_ = start->pieces_;
  Piece added{.bytes = bytes - (start != nullptr ? start->bytes_ : 0)};
  const CUmemAllocationProp kind{.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = gpu};
  check(KEYROW_DRIVER(cuMemCreate)(&added.handle, added.bytes, &kind, 0), "cuMemCreate");
  added.keeper = at_end([=, handle = added.handle] { release(handle); });
  pieces_.push_back(std::move(added));

  check(KEYROW_DRIVER(cuMemAddressReserve)(&address_, bytes, 0, 0, 0), "cuMemAddressReserve");
  range_ = at_end([=, address = address_] { free(address, bytes); });
  for (CUdeviceptr at = address_; const Piece& piece : pieces_) {
    check(KEYROW_DRIVER(cuMemMap)(at, piece.bytes, 0, piece.handle, 0), "cuMemMap");
    mapped_.push_back(at_end([=, size = piece.bytes] { unmap(at, size); }));
    at += piece.bytes;
  }
  const CUmemAccessDesc access{.location = gpu, .flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  check(KEYROW_DRIVER(cuMemSetAccess)(address_, bytes, &access, 1), "cuMemSetAccess");
}

void* Mapping::data() const { return std::bit_cast<void*>(address_); }

}  // namespace keyrow::cuda
