// What a table does on any device: checks, locking, and the order of the phases.
#include "keyrow/table.h"

#include <atomic>
#include <mutex>
#include <shared_mutex>

#include "runtime/error.h"
#include "runtime/rw_lock.h"
#include "table/checks.h"
#include "table/cpu/backward.h"
#include "table/cpu/forward.h"
#include "table/cpu/store.h"
#include "table/gradient_part.h"
#include "table/settings.h"

namespace keyrow {
namespace {

std::uint64_t next_numbering() {
  static std::atomic<std::uint64_t> count;
  return ++count;
}

}  // namespace

struct Table::Impl {
  Impl(std::size_t width, const TableOptions& options)
      : dim(width),
        optimizer(options.optimizer),
        store({.dim = width,
               .slots = optimizer ? state_slots(*optimizer) : 0,
               .draw = draw_for(options.init),
               .seed = options.seed,
               .capacity = options.capacity}) {}

  // Probes, and calls `use` on the rows under the same lock.
  template <class F>
  Probe read(std::span<const Key> keys, bool insert, const F& use) {
    std::unique_lock writing(lock, std::defer_lock);
    std::shared_lock reading(lock, std::defer_lock);
    insert ? writing.lock() : reading.lock();
    Probe probe;
    probe.rows_ = insert ? store.find_or_insert(keys) : store.find(keys);
    probe.numbering_ = numbering;
    probe.version_ = version;
    use(probe.rows_);
    return probe;
  }

  void step(const Terms& terms) {
    if (!optimizer) fail<std::logic_error>("this table has no optimizer; give it one to train it");
    store.update(terms, step_for(*optimizer, step_count + 1));
    ++step_count;
    ++version;
  }

  void check_numbering(const char* name, std::uint64_t other) const {
    if (other == numbering) return;
    fail<std::logic_error>("the ", name,
                           " comes from another table, or from before this table's rows were "
                           "replaced; clear it and run the forward pass again");
  }

  void check_backward(const Probe& probe, std::span<const float> grads) const {
    check_numbering("probe", probe.numbering_);
    const bool pooled = !probe.offsets_.empty();
    check_size("grads", grads.size(), pooled ? probe.offsets_.size() - 1 : probe.size(), dim);
  }

  const std::size_t dim;
  RwLock lock;
  std::optional<Optimizer> optimizer;
  cpu::Store store;
  std::uint64_t step_count = 0;
  std::uint64_t numbering = next_numbering();  // Changes when keys get other row numbers.
  std::uint64_t version = 0;                   // Changes when existing rows get other values.
};

Table::Table(std::size_t dim, const TableOptions& options) {
  check_options(dim, options);
  impl_ = std::make_unique<Impl>(dim, options);
}

Table::Table(Table&&) noexcept = default;
Table& Table::operator=(Table&&) noexcept = default;
Table::~Table() = default;

std::size_t Table::dim() const { return impl_->dim; }

std::size_t Table::size() const {
  const std::shared_lock reading(impl_->lock);
  return impl_->store.size();
}

std::size_t Table::nbytes() const {
  const std::shared_lock reading(impl_->lock);
  return impl_->store.nbytes();
}

std::uint64_t Table::step_count() const {
  const std::shared_lock reading(impl_->lock);
  return impl_->step_count;
}

void Table::lookup(std::span<const Key> keys, std::span<float> out, const LookupOptions& options) {
  check_batch("keys", keys.size());
  check_size("out", out.size(), keys.size(), dim());
  Probe probe = impl_->read(keys, options.insert, [&](std::span<const Row> rows) {
    cpu::gather(impl_->store.values(), dim(), rows, out.data());
  });
  if (options.probe != nullptr) *options.probe = std::move(probe);
}

void Table::pool(std::span<const Key> keys, std::span<const std::int64_t> offsets,
                 std::span<float> out, const PoolOptions& options) {
  check_batch("keys", keys.size());
  check_pooling(options, keys.size());
  auto starts = checked_offsets(offsets, keys.size());
  check_size("out", out.size(), starts.size() - 1, dim());

  const bool training = options.probe != nullptr;
  const auto weights = options.weights.value_or(std::span<const float>{});
  auto kept_weights = training ? Buffer<float>(weights) : Buffer<float>();
  Buffer<std::uint32_t> winners(training && options.mode == Pooling::max ? out.size() : 0);
  Probe probe = impl_->read(keys, options.insert, [&](std::span<const Row> rows) {
    cpu::pool(impl_->store.values(), dim(), {.rows = rows, .starts = starts, .weights = weights},
              options.mode, out.data(), winners.data());
  });
  if (!training) return;
  probe.offsets_ = std::move(starts);
  probe.mode_ = options.mode;
  probe.weights_ = std::move(kept_weights);
  probe.winners_ = std::move(winners);
  *options.probe = std::move(probe);
}

void Table::contains(std::span<const Key> keys, std::span<bool> out) const {
  check_batch("keys", keys.size());
  check_size("out", out.size(), keys.size(), 1);
  impl_->read(keys, false, [&](std::span<const Row> rows) {
    std::ranges::transform(rows, out.begin(), [](Row row) { return row != absent_row; });
  });
}

void Table::assign(std::span<const Key> keys, std::span<const float> values) {
  check_batch("keys", keys.size());
  check_size("values", values.size(), keys.size(), dim());
  const std::unique_lock writing(impl_->lock);
  impl_->store.assign(keys, values.data());
  ++impl_->version;
}

void Table::apply(std::span<const Key> keys, std::span<const float> grads) {
  check_batch("keys", keys.size());
  check_size("grads", grads.size(), keys.size(), dim());
  const std::unique_lock writing(impl_->lock);
  const auto rows = impl_->store.find(keys);
  impl_->step({.rows = rows, .values = grads.data()});
}

void Table::apply(const Gradient& gradient) {
  const auto all = join(gradient.parts_, gradient.dim_);
  const std::unique_lock writing(impl_->lock);
  if (!gradient.parts_.empty()) impl_->check_numbering("gradient", gradient.numbering_);
  impl_->step(all->terms());
}

Gradient Table::backward(const Probe& probe, std::span<const float> grads) const {
  const std::shared_lock reading(impl_->lock);
  impl_->check_backward(probe, grads);
  Gradient gradient;
  gradient.numbering_ = probe.numbering_;
  gradient.dim_ = dim();
  gradient.parts_.push_back(std::make_shared<Gradient::Part>(
      probe.offsets_.empty()
          ? cpu::coalesce({.rows = probe.rows_, .values = grads.data()}, dim())
          : cpu::pool_backward(
                {.rows = probe.rows_, .starts = probe.offsets_, .weights = probe.weights_},
                probe.mode_, probe.winners_.data(), grads, dim())));
  return gradient;
}

void Table::backward_weights(const Probe& probe, std::span<const float> grads,
                             std::span<float> out) const {
  const std::shared_lock reading(impl_->lock);
  impl_->check_backward(probe, grads);
  if (probe.weights_.size() != probe.size()) fail("probe must come from a pool with weights");
  check_size("out", out.size(), probe.size(), 1);
  if (probe.version_ != impl_->version) {
    fail<std::logic_error>(
        "the table's rows changed between the forward and the backward pass, and the gradient of "
        "the weights needs the old ones; step the optimizer after the backward pass");
  }
  if (out.empty()) return;
  cpu::weight_gradients(impl_->store.values(), dim(),
                        {.rows = probe.rows_, .starts = probe.offsets_}, grads.data(), out.data());
}

void Table::set_optimizer(const Optimizer& optimizer) {
  validate(optimizer);
  const std::size_t slots = state_slots(optimizer);
  const std::unique_lock writing(impl_->lock);
  if (slots != impl_->store.slots()) {
    if (impl_->step_count != 0) fail("amsgrad cannot change after the first step");
    impl_->store.reset_state(slots, {}, nullptr);
  }
  impl_->optimizer = optimizer;
}

void Table::reset_optimizer(const Optimizer& optimizer, std::uint64_t step_count,
                            std::span<const Key> keys, std::span<const float> state) {
  validate(optimizer);
  const std::size_t slots = state_slots(optimizer);
  check_batch("keys", keys.size());
  check_size("state", state.size(), keys.size(), slots * dim());
  const std::unique_lock writing(impl_->lock);
  impl_->store.reset_state(slots, keys, state.data());
  impl_->optimizer = optimizer;
  impl_->step_count = step_count;
}

Rows Table::export_rows(const ExportOptions& options) const {
  const std::shared_lock reading(impl_->lock);
  Rows rows = impl_->store.export_rows(options);
  rows.step_count = impl_->step_count;
  return rows;
}

void Table::replace(std::span<const Key> keys, std::span<const float> values, std::uint64_t seed) {
  check_batch("keys", keys.size());
  check_size("values", values.size(), keys.size(), dim());
  const std::unique_lock writing(impl_->lock);
  impl_->store.replace(keys, values.data(), seed, /*keep_state=*/impl_->step_count != 0);
  impl_->numbering = next_numbering();
}

}  // namespace keyrow
