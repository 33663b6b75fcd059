#include "table/cpu/scatter.h"

#include <cmath>

namespace keyrow::cpu {
namespace {

void map_roots(std::span<float> state, const StateLayout& layout, const RowArray& array,
               const auto& map) {
  if (array.dtype() == Dtype::float32 || state.empty()) return;
  const std::size_t columns = array.width() / layout.slots.size();
  parallel_for(state.size() / columns, plan_for(Operation::fill, columns).grain,
               [&](std::size_t begin, std::size_t end) {
                 for (std::size_t i = begin; i < end; ++i) {
                   if (!layout.slots[i % layout.slots.size()].squared) continue;
                   for (float& x : state.subspan(i * columns, columns)) x = map(x);
                 }
               });
}

}  // namespace

void Scatter::write(Source from, const RowArray& to) noexcept {
  const Plan plan = plan_for(Operation::copy, to.width());
  grouping_.each(false, [&](std::size_t, const Groups& groups) {
    std::uint32_t last[512];
    for (std::size_t at = 0; at < groups.rows.size(); at += std::size(last)) {
      const std::size_t count = std::min(std::size(last), groups.rows.size() - at);
      for (std::size_t i = 0; i < count; ++i)
        last[i] = groups.terms.rows[groups.terms.starts[at + i + 1] - 1];
      kernels().copy(plan, from, last, to.row(0), &groups.rows[at], count);
    }
  });
}

StoredState::StoredState(std::span<const float> state, const StateLayout& layout,
                         const RowArray& array)
    : given_(state.data()),
      roots_(state.first(array.dtype() == Dtype::float32 ? 0 : state.size())) {
  map_roots(roots_, layout, array, [](float x) { return std::sqrt(x); });
}

void from_stored(std::span<float> state, const StateLayout& layout, const RowArray& array) {
  map_roots(state, layout, array, [](float x) { return x * x; });
}

}  // namespace keyrow::cpu
