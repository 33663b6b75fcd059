// How a table's arrays grow on a GPU: by a copy, with room to spare.
#pragma once

#include "runtime/cuda/call.h"
#include "runtime/error.h"

namespace keyrow::cuda {

struct Room {
  std::size_t needed;
  std::size_t wanted = needed;  // If an array must grow, and the GPU has that much.
};

// New elements are uninitialized.
template <class T>
void grow(Call& call, Array<T>& array, Room room) {
  if (room.needed <= array.size) return;
  Array<T> larger;
  try {
    larger = call.take_lasting<T>(room.wanted);
  } catch (const OutOfMemory&) {
    larger = call.take_lasting<T>(room.needed);
  }
  call.copy(larger.data(), array.data(), array.size);
  array = std::move(larger);
}

}  // namespace keyrow::cuda
