// What the host knows of a roster's counts, which change on the GPU.
#pragma once

#include "runtime/cuda/call.h"
#include "table/cuda/kernels/views.h"

namespace keyrow::cuda {

// Each call that changes the counts ends by sending them to the host. Until they arrive, the host
// works with upper bounds, and so need not wait.
class Census {
 public:
  explicit Census(Call& call);

  [[nodiscard]] Counts* on_gpu() const { return counts_.data(); }
  // The slots, end and size are upper bounds.
  [[nodiscard]] const Counts& bounds() const { return known_; }
  // To keep them so, with each change.
  Counts& change() {
    state_ = State::changed;
    return known_;
  }

  void send(Call& call);
  // Takes the true counts if they have arrived.
  void poll();
  const Counts& wait(Call& call);

 private:
  enum class State : std::uint8_t { exact, changed, sent };

  Array<Counts> counts_;
  Array<Counts> mail_;  // Pinned.
  Event arrived_;
  Counts known_;
  State state_ = State::exact;
};

}  // namespace keyrow::cuda
