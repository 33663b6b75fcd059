#include "table/factored.h"

#include "pipeline/read.h"
#include "table/checks.h"
#include "table/core.h"

namespace keyrow {

// Such a gradient is that of a weighted pool, which has the lookup's keys once for each term.
Gradient backward_factored(const Table& table, const Probe& probe, std::span<const Factors> terms) {
  const auto& lookup = Internals::record(probe);
  if (!lookup || lookup->mode) fail("probe must come from a lookup");
  const std::size_t dim = lookup->dim;
  const std::size_t keys = lookup->keys;
  const auto pool = std::make_shared<Probe::Record>(*lookup);
  pool->mode = Pooling::sum;
  pool->features.clear();
  pool->keys = pool->rows = 0;
  std::vector<Grads> grads;
  for (const auto& [sources, weights, values] : terms) {
    const std::size_t rows = values.size() / dim;
    check_size("sources", sources.size(), keys, 1);
    check_size("weights", weights.size(), keys, 1);
    pool->features.push_back({pool->keys, keys, pool->rows, rows});
    grads.emplace_back(OutputGradient{values.data(), rows, dim});
    check_accumulated(pool->keys += keys, pool->rows += rows);
  }

  pool->memory = std::make_shared<Arena>();
  on_device(table.device(), [&](Queue& queue) {
    pool->slots = pool->memory->take<Slot>(queue, pool->keys);
    pool->sources = pool->memory->take<std::uint32_t>(queue, pool->keys);
    pool->weights = pool->memory->take<float>(queue, pool->keys);
    queue.launch<Loop>([&](const auto& add) {
      for (std::size_t t = 0; t < terms.size(); ++t) {
        const std::size_t first = t * keys;
        add(AppendTerms{
            .count = {keys},
            .from = {{keys},
                     lookup->slots,
                     const_cast<std::uint32_t*>(queue.input(terms[t].sources)),
                     const_cast<float*>(queue.input(terms[t].weights))},
            .to = {{}, pool->slots + first, pool->sources + first, pool->weights + first},
            .first_source = static_cast<std::uint32_t>(pool->features[t].first_row)});
      }
    });
  });
  Probe pooled;
  Internals::record(pooled) = pool;
  return std::move(backward(std::array{Backward{&table, &pooled, grads}})[0].value());
}

}  // namespace keyrow
