// What passes between the library and a generated GPU kernel. NVRTC reads it, so it includes
// nothing.
#pragma once

namespace keyrow::fuse::kernel {

// A stage's failed check. Each word has a thread's rank in its high half and a piece of that
// thread's report in its low half. So a maximum on each leaves one whole report, with no lock.
struct FaultRecord {
  enum Piece : unsigned char { check, value_low, value_high, limit_low, limit_high, pieces };

  unsigned long long words[pieces];
};

// Each member is made of 8-byte words, which the library writes one after the other.
template <int Buffers, int Numbers>
struct GpuLaunch {
  unsigned* failed;  // Set if any stage has a fault.
  FaultRecord* record;
  void* buffers[Buffers];
  long numbers[Numbers];  // The sizes, then the strides that the sizes do not imply.
};

}  // namespace keyrow::fuse::kernel
