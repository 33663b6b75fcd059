#include "table/cpu/scatter.h"

namespace keyrow::cpu {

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

}  // namespace keyrow::cpu
