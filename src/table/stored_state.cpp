#include "table/stored_state.h"

#include <cmath>

#include "runtime/parallel.h"
#include "table/settings.h"

namespace keyrow {
namespace {

bool has_roots(const TableOptions& options) {
  return stored_state_dtype(options) != Dtype::float32;
}

void map_roots(std::span<float> state, std::size_t dim, const TableOptions& options,
               const auto& map) {
  if (!has_roots(options)) return;
  const auto slots = state_layout(options).slots;
  parallel_for(state.size() / dim, (16384 / dim) + 1, [&](std::size_t begin, std::size_t end) {
    for (std::size_t i = begin; i < end; ++i) {
      if (!slots[i % slots.size()].squared) continue;
      for (float& x : state.subspan(i * dim, dim)) x = map(x);
    }
  });
}

}  // namespace

StoredState::StoredState(std::span<const float> state, std::size_t dim, const TableOptions& options)
    : given_(state), roots_(state.first(has_roots(options) ? state.size() : 0)) {
  map_roots(roots_, dim, options, [](float x) { return std::sqrt(x); });
}

void from_stored(std::span<float> state, std::size_t dim, const TableOptions& options) {
  map_roots(state, dim, options, [](float x) { return x * x; });
}

}  // namespace keyrow
