#include "table/store.h"

#include "table/cpu/store.h"
#include "table/settings.h"

namespace keyrow {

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

std::unique_ptr<Store> make_store(std::size_t dim, const TableOptions& options) {
  if (options.device == Device{}) return std::make_unique<cpu::Store>(dim, options);
  return cuda::make_store(dim, options);
}

}  // namespace keyrow
