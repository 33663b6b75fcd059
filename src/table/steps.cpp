// Optimizer steps on a group of tables, and their settings: checks and locking, on any devices.
#include "pipeline/edit.h"
#include "pipeline/update.h"
#include "table/checks.h"
#include "table/group.h"
#include "table/settings.h"

namespace keyrow {
namespace {

using pipeline::Stepping;

// Whether the table's state serves this optimizer. Throws if it does not, and has been trained.
bool keeps_state(const TableCore& core, const Optimizer& optimizer) {
  const TableOptions& options = core.store->options;
  if (!options.optimizer) return false;
  if (state_layout(optimizer) == state_layout(options)) return true;
  if (core.store->status().steps == 0) return false;
  fail(
      "after the first step an optimizer must keep the same state, so its kind and amsgrad cannot "
      "change, nor momentum to or from 0");
}

Stepping next_step(const TableCore& core, const Optimizer& optimizer, bool restarts) {
  return {core.store.get(), optimizer, restarts, core.chain.has_value()};
}

Stepping own_step(const TableCore& core) {
  const auto optimizer = core.store->latest_options().optimizer;
  if (!optimizer) fail<std::logic_error>("this table has no optimizer; give it one to train it");
  return next_step(core, *optimizer, false);
}

// table_at(i) gives each table, and step_at(i, core) its step, under the locks.
void run_steps(std::size_t count, const auto& table_at, const auto& step_at) {
  Members members(count);
  for (std::size_t i = 0; i < count; ++i) members.add(table_at(i), true).check_writable();
  const auto core_at = [&](std::size_t i) -> TableCore& { return *Internals::core(*table_at(i)); };
  List<Stepping> steps(members.memory());
  steps.reserve(count);
  members.lock();
  members.on_each_device([&](Queue& queue, std::span<const std::size_t> numbers) {
    for (const std::size_t i : numbers) steps.push_back(step_at(i, core_at(i)));
    pipeline::update(queue, std::span(steps).last(numbers.size()));
  });
  for (std::size_t i = 0; i < count; ++i) core_at(i).note_write();
}

}  // namespace

void apply(std::span<const Update> updates) {
  for (const Update& update : updates) validate(update.optimizer);
  run_steps(
      updates.size(), [&](std::size_t i) { return updates[i].table; },
      [&](std::size_t i, const TableCore& core) {
        const auto& [table, optimizer, gradient, restart, lr, found_inf] = updates[i];
        Stepping step = next_step(core, optimizer, restart || !keeps_state(core, optimizer));
        step.parts = Internals::parts(gradient, core);
        step.lr = lr;
        step.found_inf = found_inf;
        return step;
      });
}

void Table::apply(std::span<const Key> keys, std::span<const float> grads) {
  check_batch("keys", keys.size());
  check_size("grads", grads.size(), keys.size(), dim());
  run_steps(
      1, [&](std::size_t) { return this; },
      [&](std::size_t, const TableCore& core) {
        Stepping step = own_step(core);
        step.keys = keys;
        step.grads = grads;
        return step;
      });
}

void Table::apply(const Gradient& gradient) {
  run_steps(
      1, [&](std::size_t) { return this; },
      [&](std::size_t, const TableCore& core) {
        const auto parts = Internals::parts(gradient, core);
        Stepping step = own_step(core);
        step.parts = parts;
        return step;
      });
}

void Table::set_optimizer(const Optimizer& optimizer) {
  validate(optimizer);
  core_->write([&] {
    Store& store = *core_->store;
    if (!keeps_state(*core_, optimizer)) return pipeline::reset_state(store, optimizer, 0, {}, {});
    store.options.optimizer = optimizer;
    store.lr_is_on_device = false;
  });
}

void Table::reset_optimizer(const Optimizer& optimizer, std::uint64_t step_count,
                            std::span<const Key> keys, std::span<const float> state) {
  validate(optimizer);
  check_batch("keys", keys.size());
  check_size("state", state.size(), keys.size(), state_layout(optimizer).width(dim()));
  core_->write([&] { pipeline::reset_state(*core_->store, optimizer, step_count, keys, state); });
}

}  // namespace keyrow
