// A table's backward pass and its optimizer: checks and locking, on any device.
#include "table/checks.h"
#include "table/core.h"
#include "table/settings.h"

namespace keyrow {
namespace {

void step(TableCore& core, const auto&... gradient) {
  core.store->update(gradient..., {.t = core.step_count + 1, .mark = core.chain.has_value()});
  ++core.step_count;
}

// Whether the table's state serves this optimizer. Throws if it does not, and has been trained.
bool keeps_state(const TableCore& core, const Optimizer& optimizer) {
  const TableOptions& options = core.store->options();
  if (!options.optimizer) return false;
  if (state_layout(optimizer) == state_layout(options)) return true;
  if (core.step_count == 0) return false;
  fail(
      "after the first step an optimizer must keep the same state, so its kind and amsgrad cannot "
      "change, nor momentum to or from 0");
}

}  // namespace

void Table::apply(std::span<const Key> keys, std::span<const float> grads) {
  check_batch("keys", keys.size());
  check_size("grads", grads.size(), keys.size(), dim());
  core_->write([&] { step(*core_, keys, grads); });
}

void Table::apply(const Gradient& gradient) {
  core_->write([&] {
    if (!gradient.parts_.empty()) core_->check_numbering("gradient", gradient.numbering_);
    step(*core_, Parts(gradient.parts_));
  });
}

std::size_t Probe::size() const { return reading_ ? reading_->keys : 0; }

const Reading& Table::reading_of(const Probe& probe) const {
  core_->check_numbering("probe", probe.reading_ ? probe.reading_->numbering : 0);
  return *probe.reading_;
}

Gradient Table::backward(const Probe& probe, std::span<const float> grads) const {
  check_size("grads", grads.size(), grads.size() / dim(), dim());
  return backward_strided(probe, {grads.data(), grads.size() / dim(), dim()});
}

Gradient Table::backward_strided(const Probe& probe, const OutputGradient& grads) const {
  const std::shared_lock shared(core_->lock);
  const Reading& reading = reading_of(probe);
  check_size("grads", grads.rows * dim(), reading.outputs, dim());
  Gradient gradient;
  gradient.parts_.push_back(core_->store->backward(reading, grads));
  gradient.terms_ = reading.keys;
  gradient.table_ = core_;
  gradient.numbering_ = core_->numbering;
  return gradient;
}

void Table::backward_weights(const Probe& probe, std::span<const float> grads,
                             std::span<float> out) const {
  const std::shared_lock shared(core_->lock);
  const Reading& reading = reading_of(probe);
  check_weight_gradients(reading, dim(), grads, out);
  if (reading.version != core_->store->version()) {
    fail<std::logic_error>(
        "the table's rows changed between the forward and the backward pass, and the gradient of "
        "the weights needs the old ones; step the optimizer after the backward pass");
  }
  if (!core_->store->backward_weights(reading, grads, out)) {
    fail<std::logic_error>(
        "a key was evicted or erased between the forward and the backward pass, and the gradient "
        "of its weight needs its row; raise max_rows, or look all of a step's keys up in one call");
  }
}

void Table::set_optimizer(const Optimizer& optimizer) {
  validate(optimizer);
  core_->write([&] {
    if (keeps_state(*core_, optimizer)) return core_->store->set_optimizer(optimizer);
    core_->store->reset_state(optimizer, {}, {});
    core_->step_count = 0;
  });
}

void Table::check_step(const Optimizer& optimizer, const Gradient& gradient) const {
  validate(optimizer);
  core_->check_writable();
  const std::shared_lock shared(core_->lock);
  keeps_state(*core_, optimizer);
  if (!gradient.parts_.empty()) core_->check_numbering("gradient", gradient.numbering_);
}

void Table::reset_optimizer(const Optimizer& optimizer, std::uint64_t step_count,
                            std::span<const Key> keys, std::span<const float> state) {
  validate(optimizer);
  check_batch("keys", keys.size());
  check_size("state", state.size(), keys.size(), state_layout(optimizer).width(dim()));
  core_->write([&] {
    core_->store->reset_state(optimizer, keys, state);
    core_->step_count = step_count;
  });
}

}  // namespace keyrow
