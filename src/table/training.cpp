// A table's backward pass and its optimizer: checks and locking, on any device.
#include "table/checks.h"
#include "table/core.h"
#include "table/cpu/backward.h"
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

Gradient Table::backward(const Probe& probe, std::span<const float> grads) const {
  const std::shared_lock reading(core_->lock);
  core_->check_numbering("probe", probe.numbering_);
  check_size("grads", grads.size(), probe.outputs(), dim());
  auto part = std::make_shared<Gradient::Part>(
      probe.offsets_.empty()
          ? cpu::coalesce({.rows = probe.rows(), .values = grads.data()}, dim())
          : cpu::pool_backward(
                {.rows = probe.rows(), .starts = probe.offsets_, .weights = probe.weights_},
                probe.mode_, probe.winners_.data(), grads, dim()));
  part->epoch = probe.epoch_;
  Gradient gradient;
  gradient.table_ = core_;
  gradient.numbering_ = probe.numbering_;
  gradient.parts_.push_back(std::move(part));
  return gradient;
}

void Table::backward_weights(const Probe& probe, std::span<const float> grads,
                             std::span<float> out) const {
  const std::shared_lock reading(core_->lock);
  core_->check_numbering("probe", probe.numbering_);
  check_size("grads", grads.size(), probe.outputs(), dim());
  if (probe.weights_.size() != probe.size()) fail("probe must come from a pool with weights");
  check_size("out", out.size(), probe.size(), 1);
  const cpu::Store& store = core_->store;
  if (probe.version_ != store.version()) {
    fail<std::logic_error>(
        "the table's rows changed between the forward and the backward pass, and the gradient of "
        "the weights needs the old ones; step the optimizer after the backward pass");
  }
  const auto freed = [&](Row row) { return store.roster().freed_since(probe.epoch_, row); };
  if (probe.epoch_ != store.roster().epoch() && std::ranges::any_of(probe.rows(), freed)) {
    fail<std::logic_error>(
        "a key was evicted or erased between the forward and the backward pass, and the gradient "
        "of its weight needs its row; raise max_rows, or look all of a step's keys up in one call");
  }
  if (out.empty()) return;
  cpu::weight_gradients(store.values().row(0), dim(),
                        {.rows = probe.rows(), .starts = probe.offsets_}, grads.data(), out.data());
}

void Table::set_optimizer(const Optimizer& optimizer) {
  validate(optimizer);
  core_->write([&] {
    const auto& options = core_->store.options();
    if (options.optimizer && state_layout(optimizer) == state_layout(options)) {
      core_->store.set_optimizer(optimizer);
    } else if (core_->step_count == 0 || !options.optimizer) {
      core_->store.reset_state(optimizer, {}, {});
      core_->step_count = 0;
    } else {
      fail(
          "after the first step an optimizer must keep the same state, so its kind and amsgrad "
          "cannot change, nor momentum to or from 0");
    }
  });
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
