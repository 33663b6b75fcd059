#include "table/cpu/forward.h"

#include "table/cpu/kernels.h"
#include "table/cpu/parallel_segments.h"

namespace keyrow::cpu {

void gather(Source source, std::size_t dim, std::span<const Row> rows, Target out) {
  const Plan plan = plan_for(Operation::copy, dim);
  parallel_for(rows.size(), plan.grain, [&](std::size_t begin, std::size_t end) {
    kernels().copy(plan, source, &rows[begin], out + (begin * dim), nullptr, end - begin);
  });
}

void pool(Source source, std::size_t dim, const Bags& bags, Pooling mode, float* out,
          std::uint32_t* winners) {
  const Plan plan = plan_for(Operation::reduce, dim);
  const Segments segments{.source = source,
                          .rows = bags.rows.data(),
                          .entries = bags.rows.size(),
                          .starts = bags.starts.data(),
                          .weights = bags.weights.data()};
  parallel_segments(bags.starts, 1, plan.grain, [&](std::size_t begin, std::size_t end) {
    const std::size_t at = begin * dim;
    if (mode == Pooling::max) {
      kernels().max(plan, segments, begin, end, out + at,
                    winners != nullptr ? winners + at : nullptr);
    } else {
      kernels().sum(plan, segments, begin, end, mode == Pooling::mean, out + at);
    }
  });
}

}  // namespace keyrow::cpu
