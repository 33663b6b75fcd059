// A table's backward pass and its optimizer: checks and locking, on any device.
#include "table/checks.h"
#include "table/core.h"
#include "table/gradient_part.h"
#include "table/settings.h"

namespace keyrow {
namespace {

void step(TableCore& core, const Terms& terms) {
  const auto& optimizer = core.store.options().optimizer;
  if (!optimizer) fail<std::logic_error>("this table has no optimizer; give it one to train it");
  core.store.update(terms, *optimizer, core.step_count + 1, /*mark=*/core.chain.has_value());
  ++core.step_count;
}

// Whether the table's state serves this optimizer. Throws if it does not, and has been trained.
bool keeps_state(const TableCore& core, const Optimizer& optimizer) {
  const TableOptions& options = core.store.options();
  if (!options.optimizer) return false;
  if (state_layout(optimizer) == state_layout(options)) return true;
  if (core.step_count == 0) return false;
  fail(
      "after the first step an optimizer must keep the same state, so its kind and amsgrad "
      "cannot change, nor momentum to or from 0");
}

}  // namespace

void Table::apply(std::span<const Key> keys, std::span<const float> grads) {
  check_batch("keys", keys.size());
  check_size("grads", grads.size(), keys.size(), dim());
  core_->write([&] {
    const auto rows = core_->store.roster().find(keys);
    step(*core_, {.rows = rows, .values = grads.data()});
  });
}

void Table::apply(const Gradient& gradient) {
  core_->write([&] {
    if (!gradient.parts_.empty()) core_->check_numbering("gradient", gradient.numbering_);
    step(*core_, join(gradient.parts_, dim(), core_->store.roster())->terms());
  });
}

std::size_t Probe::size() const { return reading_ ? reading_->rows.size() : 0; }

const Reading& Table::reading_of(const Probe& probe) const {
  core_->check_numbering("probe", probe.reading_ ? probe.reading_->numbering : 0);
  return *probe.reading_;
}

Gradient Table::backward(const Probe& probe, std::span<const float> grads) const {
  const std::shared_lock shared(core_->lock);
  Gradient gradient;
  gradient.parts_.push_back(std::make_shared<Gradient::Part>(reading_of(probe).backward(grads)));
  gradient.table_ = core_;
  gradient.numbering_ = core_->numbering;
  return gradient;
}

void Table::backward_weights(const Probe& probe, std::span<const float> grads,
                             std::span<float> out) const {
  const std::shared_lock shared(core_->lock);
  const Reading& reading = reading_of(probe);
  reading.check_weight_gradients(grads, out);
  const cpu::Store& store = core_->store;
  if (reading.version != store.version()) {
    fail<std::logic_error>(
        "the table's rows changed between the forward and the backward pass, and the gradient of "
        "the weights needs the old ones; step the optimizer after the backward pass");
  }
  const auto freed = [&](Row row) { return store.roster().freed_since(reading.epoch, row); };
  if (reading.epoch != store.roster().epoch() && std::ranges::any_of(reading.rows, freed)) {
    fail<std::logic_error>(
        "a key was evicted or erased between the forward and the backward pass, and the gradient "
        "of its weight needs its row; raise max_rows, or look all of a step's keys up in one call");
  }
  reading.weight_gradients(store.values().row(0), grads.data(), out.data());
}

void Table::set_optimizer(const Optimizer& optimizer) {
  validate(optimizer);
  core_->write([&] {
    if (keeps_state(*core_, optimizer)) return core_->store.set_optimizer(optimizer);
    core_->store.reset_state(optimizer, {}, {});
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
    core_->store.reset_state(optimizer, keys, state);
    core_->step_count = step_count;
  });
}

}  // namespace keyrow
