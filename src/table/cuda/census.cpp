#include "table/cuda/census.h"

namespace keyrow::cuda {

Census::Census(Call& call)
    : counts_(call.take<Counts>(1)),
      mail_{driver().allocate_pinned(sizeof(Counts)), 1},
      arrived_(driver().make_event()) {
  call.copy(on_gpu(), &known_, 1);
}

void Census::send(Call& call) {
  if (state_ != State::changed) return;
  driver().copy(mail_.data(), on_gpu(), sizeof(Counts), call.stream());
  driver().record(arrived_, call.stream());
  state_ = State::sent;
}

void Census::poll() {
  if (state_ != State::sent || !driver().is_done(arrived_)) return;
  known_ = *mail_.data();
  state_ = State::exact;
}

const Counts& Census::wait(Call& call) {
  send(call);
  if (state_ == State::sent) driver().wait(arrived_);
  poll();
  return known_;
}

}  // namespace keyrow::cuda
