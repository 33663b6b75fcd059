#include "pipeline/backward.h"

#include <ranges>

#include "pipeline/fetch.h"
#include "runtime/error.h"
#include "table/checks.h"

namespace keyrow {

Segments Gradient::Part::segments() const {
  if (!group) return {values};
  return {.source = values,
          .rows = group->sources,
          .entries = terms.count.most,
          .starts = group->starts,
          .weights = group->weights,
          .names = group->positions};
}

namespace pipeline {
namespace {

template <class T>
T* take_from(Queue& queue, const std::shared_ptr<Arena>& memory, std::size_t count) {
  return memory ? memory->take<T>(queue, count) : queue.take<T>(count);
}

void group(Queue& queue, const std::shared_ptr<Arena>& memory, std::span<const Summand> parts) {
  queue.launch<Group>([&](const auto& add) {
    for (const auto& [part, dim, end, sums, winners] : parts) {
      if (part->coalesced || part->group) continue;
      const std::size_t count = part->terms.count.most;
      // Of a part that is summed at once, only the slots are kept.
      const auto& by_entry = sums ? nullptr : memory;
      add(part->group.emplace(
          Group{part->terms.count, part->terms, end, take_from<Slot>(queue, memory, count),
                take_from<std::uint32_t>(queue, memory, 1),
                take_from<std::uint32_t>(queue, by_entry, count + 1),
                take_from<std::uint32_t>(queue, by_entry, count),
                take_from<float>(queue, by_entry, part->terms.weights != nullptr ? count : 0),
                queue.take<std::uint32_t>(winners != nullptr ? count : 0)}));
    }
  });
}

// Returns the job that makes the part what it now claims to be.
Reduce coalesce(Queue& queue, const std::shared_ptr<Arena>& memory, const Summand& summand) {
  Part& part = *summand.part;
  const Group group = part.group.value();
  const Count count = queue.known(group.segments());
  Reduce job{count,
             summand.dim,
             part.segments(),
             {take_from<float>(queue, memory, count.most * summand.dim), summand.dim}};
  job.segments.winners = summand.winners;
  part = {.terms = {count, group.slots},
          .values = job.out,
          .rows = count.most,
          .coalesced = true,
          .epoch = part.epoch,
          .capture = part.capture,
          .refusal = part.refusal,
          .cached_at = part.cached_at,
          .memory = {part.refusal != nullptr ? part.memory[0] : nullptr, memory}};
  return job;
}

// Where each feature's gradient lies on the device. An unused one reads as zeros.
std::span<Source> place(Queue& queue, const Differential& table) {
  const std::size_t dim = table.record->dim;
  auto& sources = *queue.host().new_object<List<Source>>();
  for (const Grads& grads : table.query->grads) {
    if (!grads) {
      sources.push_back({queue.zeros<float>(dim), 0});
      continue;
    }
    const std::size_t floats = grads->rows == 0 ? 0 : ((grads->rows - 1) * grads->stride) + dim;
    sources.push_back({queue.input(std::span(grads->data, floats)), grads->stride});
  }
  return sources;
}

// The rows of a forward pass, and each key's place among them.
Segments rows_read(Queue& queue, const Differential& table) {
  const Probe::Record& record = *table.record;
  if (table.tiered == nullptr) return {table.rows, record.slots};
  std::array demand{Demand{.store = table.tiered,
                           .slots = record.slots,
                           .count = {record.keys},
                           .cached_at = record.cached_at}};
  fetch(queue, demand);
  return {table.tiered->values(), demand[0].frames};
}

}  // namespace

void sum_by_slot(Queue& queue, const std::shared_ptr<Arena>& memory,
                 std::span<const Summand> parts) {
  group(queue, memory, parts);
  const auto wanted = [](const Summand& each) { return each.sums && !each.part->coalesced; };
  if (std::ranges::none_of(parts, wanted)) return;
  queue.settle();
  queue.launch<Move>([&](const auto& add) {
    for (const Summand& each : parts | std::views::filter(wanted))
      add(coalesce(queue, memory, each));
  });
}

// The owner of an output's gradient may write to it before the step, so it is either copied, or
// summed by slot at once where that takes no more memory.
void backward(Queue& queue, std::span<const Differential> tables) {
  const auto memory = std::make_shared<Arena>();
  List<Summand> parts(queue.host());
  List<Copy> copies(queue.host());
  List<Dot> dots(queue.host());
  bool sums_copies = false;
  for (const Differential& table : tables) {
    const Probe::Record& record = *table.record;
    check_capture(queue, record.capture);
    const auto features = std::views::zip(record.features, place(queue, table));
    if (!table.query->for_weights.empty()) {
      float* const out = queue.output(table.query->for_weights);
      const Segments read = rows_read(queue, table);
      for (const auto& [bags, grads] : features) {
        dots.push_back({{bags.rows},
                        record.dim,
                        {read.source, read.rows + bags.first_key, bags.keys, bags.starts},
                        grads,
                        out + bags.first_key});
      }
    }
    if (table.part == nullptr) continue;

    const bool lone = record.features.size() == 1;
    const bool sums = table.coalesces || record.winners != nullptr || (lone && !record.mode);
    Part& part =
        *table.part = {.terms = {{record.keys}, record.slots, record.sources, record.weights},
                       .rows = record.rows,
                       .epoch = record.epoch,
                       .capture = record.capture,
                       .refusal = record.refusal,
                       .cached_at = record.cached_at,
                       .memory = {record.memory, memory}};
    parts.push_back({&part, record.dim, table.end, sums, record.winners});
    if (sums && lone && record.lengths == nullptr) {
      part.values = std::get<1>(features[0]);
      continue;
    }
    const Target copy{take_from<float>(queue, sums ? nullptr : memory, record.rows * record.dim),
                      record.dim};
    part.values = copy;
    sums_copies = sums_copies || sums;
    for (const auto& [bags, grads] : features) {
      copies.push_back(
          {.count = {bags.rows},
           .dim = record.dim,
           .from = grads,
           .to = copy.from_row(bags.first_row),
           .lengths = record.lengths != nullptr ? record.lengths + bags.first_row : nullptr});
    }
  }
  queue.launch<Dot>([&](const auto& add) { std::ranges::for_each(dots, add); });

  const auto launch_moves = [&](bool with_sums) {
    queue.launch<Move>([&](const auto& add) {
      std::ranges::for_each(std::exchange(copies, {}), add);
      for (const Summand& each : parts) {
        if (with_sums && each.sums) add(coalesce(queue, memory, each));
      }
    });
  };
  if (sums_copies) launch_moves(false);
  // If one part must be sorted now, the others share its launches. Else the sort waits for the
  // step, by when more parts may have come.
  if (std::ranges::any_of(parts, &Summand::sums)) {
    group(queue, memory, parts);
    queue.settle();
  }
  launch_moves(true);
}

void check_capture(const Queue& queue, std::uint64_t capture) {
  if (capture == queue.capture()) return;
  fail<std::logic_error>(
      "a lookup, its backward pass and the step must be captured in one CUDA graph, or all run "
      "outside of any; clear the gradients before and after the capture");
}

void join(Queue& queue, std::span<const Accumulated> tables) {
  List<Copy> copies(queue.host());
  queue.launch<Loop>([&](const auto& add) {
    for (const auto& [store, parts, joined] : tables) {
      const SlotMap* const map = &store->keys;
      const std::size_t dim = store->dim;
      for (const auto& part : parts) check_capture(queue, part->capture);
      if (parts.size() == 1 && parts[0]->epoch == map->epoch()) {
        *joined = *parts[0];
        continue;
      }
      std::size_t terms = 0;
      std::size_t rows = 0;
      bool weighted = false;
      for (const auto& part : parts) {
        terms += part->terms.count.most;
        rows += part->rows;
        weighted = weighted || part->terms.weights != nullptr;
      }
      check_accumulated(terms, rows);
      const Target values{queue.take<float>(parts.size() > 1 ? rows * dim : 0), dim};
      *joined = {.terms = {{terms},
                           queue.take<Slot>(terms),
                           queue.take<std::uint32_t>(terms),
                           queue.take<float>(weighted ? terms : 0)},
                 .values = parts.size() == 1 ? parts[0]->values : values,
                 .rows = rows,
                 .epoch = map->epoch(),
                 .capture = queue.capture()};
      if (parts.size() == 1) {
        joined->refusal = parts[0]->refusal;
        joined->cached_at = parts[0]->cached_at;
        joined->memory = parts[0]->memory;
      }

      Terms to = joined->terms;
      std::uint32_t row = 0;
      for (const auto& part : parts) {
        const std::size_t count = part->terms.count.most;
        std::uint64_t* const dropped = store->tallies() + dropped_gradients;
        Terms from = part->terms;
        from.slots = map->relocated(queue, from.slots, from.count, part->epoch, dropped);
        add(AppendTerms{{count},
                        from,
                        to,
                        part->epoch != map->epoch() ? map->infos() : nullptr,
                        map->epoch_as_moment(queue, part->epoch),
                        row,
                        dropped});
        if (parts.size() > 1) {
          copies.push_back({.count = part->coalesced ? part->terms.count : Count{part->rows},
                            .dim = dim,
                            .from = part->values,
                            .to = values.from_row(row)});
        }
        to = {{}, to.slots + count, to.sources + count, weighted ? to.weights + count : nullptr};
        row += static_cast<std::uint32_t>(part->rows);
      }
    }
  });
  queue.launch<Move>([&](const auto& add) { std::ranges::for_each(copies, add); });
}

}  // namespace pipeline
}  // namespace keyrow
