// The owner's side of a sharded backward pass. Each rank's entry for a table is one of its
// features.
#include <deque>
#include <map>
#include <ranges>

#include "keyrow/exchange.h"
#include "pipeline/read.h"
#include "table/checks.h"
#include "table/core.h"
#include "table/messages.h"

namespace keyrow {
namespace {

// The entries of one table whose slots mean the same keys.
struct Entries {
  std::shared_ptr<Probe::Record> record = std::make_shared<Probe::Record>();
  std::vector<Slot> slots;
  std::vector<Grads> grads;
  Probe probe;

  void add(const GradientHead& head, std::size_t dim, const float* body, const float* rows) {
    record->features.push_back({slots.size(), head.count, slots.size(), head.count});
    slots.resize(slots.size() + head.count);
    std::ranges::copy(std::as_bytes(std::span(body, head.count)),
                      std::as_writable_bytes(std::span(slots).last(head.count)).begin());
    grads.emplace_back(OutputGradient{rows, head.count, dim});
    record->dim = dim;
    record->keys = record->rows = slots.size();
    record->numbering = head.stamp.numbering;
    record->epoch = head.stamp.epoch;
  }

  // Makes the probe that the forward pass would have left.
  void place_on(TableCore& core) {
    check_batch("keys", slots.size());
    const std::shared_lock reading(core.lock);
    core.check_numbering("probe", record->numbering);
    if (!slots.empty() && std::ranges::max(slots) >= core.store->keys.capacity()) {
      fail("a gradient names a slot that its table lacks");
    }
    on_device(core.device, [&](Queue& queue) {
      record->memory = std::make_shared<Arena>();
      record->slots = record->memory->take<Slot>(queue, slots.size());
      queue.transfer(slots.data(), std::span(record->slots, slots.size()));
    });
    Internals::record(probe) = record;
  }
};

}  // namespace

std::vector<std::optional<Gradient>> receive_gradients(std::span<const Table* const> tables,
                                                       std::span<const float> words,
                                                       Dtype sent_as) {
  const auto next = [&](std::size_t count) {
    if (count > words.size()) fail("a message of gradients is cut short");
    return std::exchange(words, words.subspan(count)).data();
  };
  std::vector<std::map<std::pair<std::uint64_t, std::uint64_t>, Entries>> all(tables.size());
  std::deque<Buffer<float>> widened;
  copy_rows([&](const auto& add) {
    while (!words.empty()) {
      const auto head = record_at<GradientHead>(next(words_in<GradientHead>));
      if (head.table >= tables.size()) fail("a gradient names table {}", head.table);
      if (tables[head.table] == nullptr) fail("table must not be null");
      const std::size_t dim = tables[head.table]->dim();
      const float* const slots = next(head.count);
      const float* rows = next(words_for(head.count * dim, sent_as));
      if (sent_as != Dtype::float32) {
        float* const wide = widened.emplace_back(head.count * dim).data();
        add(head.count, {std::exchange(rows, wide), dim, sent_as}, {wide, dim});
      }
      all[head.table][{+head.stamp.numbering, +head.stamp.epoch}].add(head, dim, slots, rows);
    }
  });

  // A table comes once in a call, so each of its epochs takes a round.
  std::vector<std::optional<Gradient>> totals(tables.size());
  for (std::size_t round = 0;; ++round) {
    std::vector<Backward> queries;
    std::vector<std::optional<Gradient>*> places;
    for (auto&& [table, own, total] : std::views::zip(tables, all, totals)) {
      if (round >= own.size()) continue;
      Entries& entries = std::next(own.begin(), static_cast<std::ptrdiff_t>(round))->second;
      entries.place_on(*Internals::core(*table));
      queries.push_back({table, &entries.probe, entries.grads});
      places.push_back(&total);
    }
    if (queries.empty()) return totals;
    for (auto&& [total, gradient] : std::views::zip(places, backward(queries))) {
      *total ? **total += gradient.value() : total->emplace(std::move(gradient.value()));
    }
  }
}

}  // namespace keyrow
