// A GPU thread cannot throw. It notes its first failed check and goes on with a harmless value.
// That takes no branch, so the loads of an unrolled loop can all be in flight at once.
#pragma once

#include "keyrow/fuse/simt/abi.h"
#include "keyrow/fuse/simt/teams.h"

namespace keyrow::fuse::kernel::inline KEYROW_TARGET {

class Faults {
 public:
  // `value` if it is in [0, limit), and else 0. Even an empty buffer has room for position 0.
  KEYROW_INLINE Index checked(Index value, Index limit, int check) {
    return note(within(value, 0, limit), check, value, limit) ? value : 0;
  }

  KEYROW_INLINE Index wrapped(Index value, Index limit, int check) {
    const Index position = wrap(value, limit);
    return note(within(position, 0, limit), check, value, limit) ? position : 0;
  }

  template <Integer T>
  KEYROW_INLINE T nonzero(T divisor, int check) {
    return note(divisor != 0, check, 0, 0) ? divisor : 1;
  }

  // The report of the lowest thread stays.
  KEYROW_INLINE void report(unsigned* failed, FaultRecord* record) const {
    if (check_ < 0) return;
    const auto offer = [&](FaultRecord::Piece piece, Index bits) {
      const unsigned long long rank = ~thread_number();
      atomicMax(&record->words[piece], (rank << 32) | static_cast<uint32_t>(bits));
    };
    offer(FaultRecord::check, check_);
    offer(FaultRecord::value_low, value_);
    offer(FaultRecord::value_high, value_ >> 32);
    offer(FaultRecord::limit_low, limit_);
    offer(FaultRecord::limit_high, limit_ >> 32);
    atomicOr(failed, 1U);
  }

 private:
  KEYROW_INLINE bool note(bool holds, int check, Index value, Index limit) {
    const bool first = !holds & (check_ < 0);
    check_ = first ? check : check_;
    value_ = first ? value : value_;
    limit_ = first ? limit : limit_;
    return holds;
  }

  int check_ = -1;
  Index value_ = 0;
  Index limit_ = 0;
};

}  // namespace keyrow::fuse::kernel::inline KEYROW_TARGET
