#include "keyrow/collection.h"

#include "collection/each_table.h"
#include "runtime/cuda/call.h"
#include "runtime/error.h"
#include "table/checks.h"

namespace keyrow {
namespace {

template <class Call>
void check_distinct(std::span<const Call> calls) {
  std::vector<const Table*> tables(calls.size());
  std::ranges::transform(calls, tables.begin(), &Call::table);
  std::ranges::sort(tables);
  if (std::ranges::adjacent_find(tables) != tables.end()) fail("a table comes twice in one call");
}

}  // namespace

void check_queries(std::span<const Query> queries) {
  check_distinct(queries);
  for (const Query& query : queries) {
    check_batch("keys", query.keys.size());
    std::size_t outputs = query.keys.size();
    if (query.offsets) {
      outputs = check_pooling(query.options, query.offsets->size(), query.keys.size());
      if (!query.table->device().is_gpu() ||
          !cuda::Call(query.table->device()).is_on_gpu(query.offsets->data())) {
        checked_offsets(*query.offsets, query.keys.size(), query.options.starts_only);
      }
    } else if (query.options.weights) {
      fail("weights need mode \"sum\"");
    }
    check_size("out", query.out.size(), outputs, query.table->dim());
  }
}

void run(std::span<const Query> queries) {
  check_queries(queries);
  each_table(
      queries, [&](std::size_t t) { return queries[t].keys.size(); },
      [&](std::size_t t) {
        const auto& [table, keys, offsets, out, options] = queries[t];
        offsets ? table->pool(keys, *offsets, out, options)
                : table->lookup(keys, out, {.insert = options.insert, .probe = options.probe});
      });
}

std::vector<std::optional<Gradient>> backward(std::span<const Query> queries,
                                              std::span<const Grads> grads) {
  check_size("grads", grads.size(), queries.size(), 1);
  std::vector<std::optional<Gradient>> gradients(queries.size());
  each_table(
      queries, [&](std::size_t t) { return queries[t].keys.size(); },
      [&](std::size_t t) {
        const Grads& given = grads[t];
        if (!given) return;
        if (queries[t].options.probe == nullptr) fail("a backward pass needs the query's probe");
        gradients[t] = queries[t].table->backward_strided(*queries[t].options.probe, *given);
      });
  return gradients;
}

void apply(std::span<const Update> updates) {
  check_distinct(updates);
  for (const auto& [table, optimizer, gradient] : updates) table->check_step(optimizer, gradient);
  each_table(
      updates, [&](std::size_t t) { return updates[t].gradient.terms(); },
      [&](std::size_t t) {
        updates[t].table->set_optimizer(updates[t].optimizer);
        updates[t].table->apply(updates[t].gradient);
      });
}

}  // namespace keyrow
