// The forward and the backward pass of a group of tables: checks and locking, on any devices.
#include "pipeline/backward.h"
#include "pipeline/forward.h"
#include "table/checks.h"
#include "table/group.h"

namespace keyrow {
namespace {

using Record = Probe::Record;

// Calls use(queue, table) for the last table of each device, once its pass is recorded.
//
// A pass that `may_defer` leaves its checks to the GPU if it trains or is captured. Any other
// lookup's result is about to be waited for anyway.
void run_forward(std::span<const Query> queries, bool may_defer, const auto& use) {
  Members members(queries.size());
  for (const Query& query : queries) {
    std::size_t keys = 0;
    for (const Feature& feature : query.features) keys += feature.keys.size();
    check_query(query, members.add(query.table, query.insert, keys).dim);
  }
  List<std::shared_ptr<Record>> kept(queries.size(), members.memory());
  members.lock();
  members.on_each_device(
      [&](Queue& queue, std::span<const std::size_t> numbers) {
        std::shared_ptr<Arena> memory;
        List<Record> passing(numbers.size(), queue.host());
        List<pipeline::Forward> tables(queue.host());
        tables.reserve(numbers.size());
        for (const std::size_t number : numbers) {
          const Query& query = queries[number];
          const TableCore& core = *Internals::core(*query.table);
          Record* record = &passing[tables.size()];
          if (query.probe != nullptr) {
            if (!memory) memory = std::make_shared<Arena>();
            record = (kept[number] = std::make_shared<Record>()).get();
            record->memory = memory;
          }
          record->dim = core.dim;
          record->numbering = core.numbering;
          tables.push_back({core.store.get(), &query, query.insert && !core.read_only, record});
        }
        const bool one_gpu =
            numbers.size() == queries.size() && queries[0].table->device().is_gpu();
        pipeline::forward(queue, tables, may_defer && one_gpu && (memory || queue.capture() != 0));
        use(queue, tables.back());
      },
      may_defer);
  for (std::size_t i = 0; i < queries.size(); ++i) {
    if (kept[i]) Internals::record(*queries[i].probe) = std::move(kept[i]);
  }
}

const Record& record_of(const Probe* probe, const TableCore& core) {
  const Record* const record = probe != nullptr ? Internals::record(*probe).get() : nullptr;
  core.check_numbering("probe", record != nullptr ? record->numbering : 0);
  return *record;  // NOLINT(clang-analyzer-core.uninitialized.UndefReturn): no table has number 0.
}

// The gradient of the weights needs the rows as the pool left them.
void check_rows_kept(Queue& queue, const Record& record, const Store& store, Checks& checks) {
  if (record.version != store.version) {
    fail<std::logic_error>(
        "the table's rows changed between the forward and the backward pass, and the gradient of "
        "the weights needs the old ones; step the optimizer after the backward pass");
  }
  if (record.epoch == store.keys.epoch() || record.keys == 0) return;
  std::uint32_t* const flag = checks.add([](std::uint32_t freed) {
    if (freed == 0) return;
    fail<std::logic_error>(
        "a key was evicted or erased between the forward and the backward pass, and the gradient "
        "of its weight needs its row; raise max_rows, or look all of a step's keys up in one call");
  });
  queue.launch_one<Loop>(FlagAnyFreed{{record.keys},
                                      store.keys.infos(),
                                      record.slots,
                                      store.keys.epoch_as_moment(queue, record.epoch),
                                      flag});
}

// With `for_weights`, each query asks for the gradient of its weights, even if it has no keys.
std::vector<std::optional<Gradient>> run_backward(std::span<const Backward> queries,
                                                  bool for_weights) {
  Members members(queries.size());
  for (const Backward& query : queries) members.add(query.table, false);
  members.lock();
  std::vector<std::optional<Gradient>> gradients(queries.size());
  members.on_each_device([&](Queue& queue, std::span<const std::size_t> numbers) {
    List<pipeline::Differential> tables(queue.host());
    Checks checks(queue, numbers.size());
    for (const std::size_t number : numbers) {
      const Backward& query = queries[number];
      const bool used = std::ranges::any_of(query.grads, &Grads::has_value);
      const bool weighs = for_weights || !query.for_weights.empty();
      if (!(used && query.for_table) && !weighs) continue;
      const TableCore& core = *Internals::core(*query.table);
      const Record& record = record_of(query.probe, core);
      check_backward(query, record);
      if (weighs) check_rows_kept(queue, record, *core.store, checks);
      auto part = used && query.for_table ? std::make_shared<Gradient::Part>() : nullptr;
      tables.push_back({&record, &query, core.store->values(), core.store->keys.slot_bound(),
                        part.get(), false, core.tiered ? core.store.get() : nullptr});
      if (part) gradients[number] = Internals::gradient(*query.table, std::move(part), record.keys);
    }
    checks.confirm();
    pipeline::backward(queue, tables);
  });
  return gradients;
}

OutputGradient as_rows(std::span<const float> grads, std::size_t dim) {
  check_size("grads", grads.size(), grads.size() / dim, dim);
  return {grads.data(), grads.size() / dim, dim};
}

}  // namespace

void forward(std::span<const Query> queries) {
  for (const Query& query : queries) {
    for (const Feature& feature : query.features) {
      if (feature.out.data == nullptr && feature.out.rows != 0) fail("out must not be null");
    }
  }
  run_forward(queries, true, [](Queue&, const pipeline::Forward&) {});
}

void forward_checked(std::span<const Query> queries) {
  run_forward(queries, false, [](Queue&, const pipeline::Forward&) {});
}

void forward_in_place(const Query& query, const std::function<void(const RowSource&)>& use) {
  run_forward({&query, 1}, false, [&](Queue& queue, const pipeline::Forward& table) {
    queue.submit();
    const Store& store = *table.store;
    use({.values = store.values().data,
         .dtype = store.values().dtype,
         .row_count = store.cache     ? first_slot + store.cache->frames
                      : store.replica ? store.keys.capacity()
                                      : store.keys.bounds(queue).end(),
         .rows = {table.record->places(), table.record->keys}});
  });
}

std::vector<std::optional<Gradient>> backward(std::span<const Backward> queries) {
  return run_backward(queries, false);
}

void check_rows_unchanged(const Table& table, const Probe& probe) {
  const Grads none;
  run_backward(std::array{Backward{&table, &probe, {&none, 1}, false}}, true);
}

std::size_t Probe::size() const { return record_ ? record_->keys : 0; }

Gradient Table::backward(const Probe& probe, std::span<const float> grads) const {
  return backward_strided(probe, as_rows(grads, dim()));
}

Gradient Table::backward_strided(const Probe& probe, const OutputGradient& grads) const {
  const Grads given = grads;
  return std::move(run_backward(std::array{Backward{this, &probe, {&given, 1}}}, false)[0].value());
}

void Table::backward_weights(const Probe& probe, std::span<const float> grads,
                             std::span<float> out) const {
  if (out.empty()) check_size("out", 0, probe.size(), 1);
  const Grads given = as_rows(grads, dim());
  run_backward(std::array{Backward{this, &probe, {&given, 1}, false, out}}, true);
}

}  // namespace keyrow
