#include "pipeline/store.h"

#include "pipeline/records.h"
#include "pipeline/replica.h"
#include "pipeline/snapshot.h"
#include "runtime/error.h"
#include "table/settings.h"

namespace keyrow {

namespace {

std::unique_ptr<Cache> make_cache(Queue& queue, std::size_t dim, const TableOptions& options) {
  if (!is_tiered(options)) return nullptr;
  const bool rounds = options.dtype != Dtype::float32 || options.state_dtype != Dtype::float32;
  return std::make_unique<Cache>(options.cache_rows.value(), pipeline::make_backing(dim, options),
                                 RowArray{rounds ? sizeof(SlotInfo) / sizeof(float) : 0},
                                 queue.allocate_zeros(sizeof(std::uint32_t)));
}

}  // namespace

std::array<RowArray, 2> arrays_for(std::size_t dim, const TableOptions& options) {
  return {{{dim, options.dtype}, {state_layout(options).width(dim), stored_state_dtype(options)}}};
}

Store::Store(Queue& queue, std::size_t width, TableOptions settings)
    : dim(width),
      options(std::move(settings)),
      arrays(arrays_for(dim, options)),
      cache(make_cache(queue, dim, options)),
      keys(queue, {options.capacity, options.max_rows, options.padding_key},
           cache ? std::span(&cache->residences, 1) : std::span<RowArray>(arrays)),
      waiting(queue, {.limit = waiting_limit(options)}),
      default_row{dim, options.dtype},
      status_(queue.allocate_zeros(sizeof(Status))),
      mirror_(queue.allocate_mirror(sizeof(Status))),
      tallies_(queue.allocate_zeros(tally_count * sizeof(std::uint64_t))) {
  *mirror_.as<Status>() = {};
  if (cache) {
    for (RowArray* array : arrays_by_frame())
      array->block = queue.allocate_zeros(first_slot * array->row_bytes());
  }
  if (!options.default_key && options.default_value == 0) return;
  queue.grow(default_row.block, default_row.row_bytes(), default_row.row_bytes());
  const auto& row = *queue.host().new_object<List<float>>(dim, options.default_value);
  queue.launch<Move>([&, from = Source{queue.input(std::span(row))}](const auto& add) {
    add(Copy{.count = {1}, .dim = dim, .from = from, .to = default_row.rows()});
    add(Copy{.count = {1}, .dim = dim, .from = from, .to = values()});
  });
}

std::size_t Store::size() const {
  if (replica) return replica->size();
  std::size_t size = 0;
  on_device(options.device, [&](Queue& queue) {
    size = keys.counts(queue).size;
    report_faults();
  });
  return size;
}

std::size_t Store::nbytes() const {
  if (replica) return replica->nbytes();
  std::size_t bytes = 0;
  on_device(options.device, [&](Queue& queue) {
    // Main memory counts only once it is touched.
    const auto held = [&](const SlotMap& map) {
      return (options.device.is_gpu() ? map.capacity() : map.counts(queue).end()) - first_slot;
    };
    const std::size_t row_bytes = arrays[0].row_bytes() + arrays[1].row_bytes();
    bytes = keys.nbytes(held(keys)) + waiting.nbytes(held(waiting));
    bytes += cache ? (cache->frames * (row_bytes + sizeof(Slot) + cache->names.row_bytes())) +
                         (held(keys) * sizeof(Residence)) + cache->staging.size +
                         cache->backing->nbytes()
                   : held(keys) * row_bytes;
  });
  return bytes;
}

Status Store::status() const {
  Status now{};
  on_device(options.device, [&](Queue& queue) {
    queue.wait_for_all();
    report_faults();
    now = *mirror_.as<Status>();
  });
  return now;
}

TableOptions Store::latest_options() const {
  TableOptions latest = options;
  if (lr_is_on_device && latest.optimizer) {
    std::visit([&](auto& settings) { settings.lr = status().lr; }, *latest.optimizer);
  }
  return latest;
}

void Store::report_faults() const {
  const auto news = [&](Fault fault) {
    const std::uint64_t all = static_cast<volatile Status*>(mirror_.as<Status>())->faults[fault];
    return all == reported_[fault] ? 0 : all - std::exchange(reported_[fault], all);
  };
  constexpr auto outcome = "Such a lookup gave zeros, and neither it nor its step changed a table";
  if (const std::uint64_t calls = news(bad_offsets)) {
    fail(
        "offsets on the GPU were bad in {} earlier lookups: they must start at 0, not decrease, "
        "and "
        "end at the number of keys. {}",
        calls, outcome);
  }
  if (const std::uint64_t calls = news(too_many_keys)) {
    fail(
        "{} earlier batches had more distinct keys than max_rows, which is {}; split the batch or "
        "raise max_rows. {}",
        calls, options.max_rows.value_or(0), outcome);
  }
  if (const std::uint64_t steps = news(bad_lr)) {
    fail("lr was negative or not finite in {} earlier steps, which the table skipped", steps);
  }
  if (const std::uint64_t count = news(key_without_room)) {
    fail<std::length_error>(
        "replays of a CUDA graph found no room for {} new keys, which got no rows and read as "
        "absent. The table has room for {} rows: delete the graph, call reserve(), and capture it "
        "again",
        count, keys.capacity() - first_slot);
  }
}

void Store::attend(Queue& queue, const std::shared_ptr<TableCore>& owner, std::size_t batch) {
  if (cache) cache->backing->check_usable();
  if (!options.device.is_gpu()) return;
  if (queue.capture() == 0) {
    keys.catch_up(queue);
    waiting.catch_up(queue);
    return report_faults();
  }
  if (cache) fail<std::logic_error>("a table with cache_rows cannot be captured in a CUDA graph");
  if (snapshot)
    fail<std::logic_error>("a table that is being saved cannot be captured in a CUDA graph");
  if (!keys.is_held() && !replica) {
    queue.step_aside([&](Queue& aside) {
      attend(aside);
      keys.prepare_for_graph(aside, batch);
      if (options.admit_after > 1 || waiting.capacity() > first_slot)
        waiting.prepare_for_graph(aside, batch);
    });
  }
  const std::weak_ptr<void> graph = queue.graph_keeping(owner);
  keys.hold(graph);
  waiting.hold(graph);
}

void Store::check_not_held(const char* change) const {
  on_device(options.device, [&](Queue& queue) { keys.check_not_held(queue, change); });
}

FreshState Store::make_state(
    Queue& queue, const TableOptions& settings,
    const std::function<void(std::span<const Slot>, const Arrays&)>& edit) const {
  if (queue.capture() != 0) {
    fail<std::logic_error>(
        "an optimizer's first step makes its state, and cannot be captured in a CUDA graph; take "
        "one step before the capture");
  }
  keys.check_not_held(queue, "get new optimizer state");
  if (snapshot) snapshot->preserve_all();
  FreshState fresh{arrays_for(dim, settings)[1]};
  fresh.array.block = queue.allocate_zeros((cache ? first_slot + cache->frames : keys.capacity()) *
                                           fresh.array.row_bytes());
  if (cache)
    fresh.backing = pipeline::rewritten(queue, *this,
                                        {.options = settings, .keeps_state = false, .edit = edit});
  return fresh;
}

void Store::replace_state(FreshState& fresh) noexcept {
  std::swap(arrays[1], fresh.array);
  if (cache) std::swap(cache->backing, fresh.backing);
  state_is_zero = true;
}

std::unique_ptr<Store> make_store(std::size_t dim, const TableOptions& options) {
  std::unique_ptr<Store> store;
  on_device(options.device,
            [&](Queue& queue) { store = std::make_unique<Store>(queue, dim, options); });
  return store;
}

}  // namespace keyrow
