#include "table/store.h"

#include "table/cpu/store.h"
#include "table/settings.h"

namespace keyrow {

RosterSettings roster_settings(const TableOptions& options, List which) {
  if (which == List::waiting) return {.limit = waiting_limit(options)};
  return {.capacity = options.capacity,
          .limit = options.max_rows,
          .eviction = options.eviction,
          .padding_key = options.padding_key};
}

Store::Store(std::size_t dim, const TableOptions& options)
    : dim_(dim), options_(options), draw_(draw_for(options.init)) {}

Trained Store::trained(Target values, Target state, RowInfo* infos, Stepping step) const {
  return {.values = values,
          .state = state,
          .infos = infos,
          .mark = step.mark,
          .stochastic = options_.rounding == Rounding::stochastic,
          .seed = row_stream(~options_.seed, static_cast<std::int64_t>(step.t))};
}

void Store::take_over(const Overlay& file) noexcept {
  options_.optimizer = file.options.optimizer;
  options_.seed = file.options.seed;
  clock_ = file.rows.clock;
  ++version_;
}

std::unique_ptr<Store> make_store(std::size_t dim, const TableOptions& options) {
  if (options.device == Device{}) return std::make_unique<cpu::Store>(dim, options);
  return cuda::make_store(dim, options);
}

}  // namespace keyrow
