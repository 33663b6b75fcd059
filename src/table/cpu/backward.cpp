#include "table/cpu/backward.h"

#include <vector>

#include "keyrow/table.h"
#include "table/cpu/grouping.h"
#include "table/cpu/kernels.h"
#include "table/cpu/parallel_segments.h"

namespace keyrow::cpu {
namespace {

constexpr std::size_t scalar_grain = 16384;

}  // namespace

Part coalesce(const Terms& terms, std::size_t dim) {
  Grouping grouping(terms, dim);
  std::vector<Groups> piles(grouping.piles());
  grouping.each(true, [&](std::size_t pile, const Groups& groups) { piles[pile] = groups; });

  std::vector<std::size_t> firsts{0};
  for (const Groups& groups : piles) firsts.push_back(firsts.back() + groups.rows.size());
  Part part{.rows = Buffer<Row>(firsts.back()),
            .values = Buffer<float>(firsts.back() * dim),
            .coalesced = true};
  const Plan plan = plan_for(Operation::reduce, dim);
  parallel_tasks(piles.size(), [&](std::size_t pile) {
    const auto& [rows, segments] = piles[pile];
    std::ranges::copy(rows, part.rows.data() + firsts[pile]);
    kernels().sum(plan, segments, 0, rows.size(), false, part.values.data() + (firsts[pile] * dim));
  });
  return part;
}

Part pool_backward(const Bags& bags, Pooling mode, const std::uint32_t* winners,
                   const OutputGradient& grads, std::size_t dim) {
  // The gradient is copied, because its owner may write to it before the step.
  const bool keep = mode != Pooling::max;
  Part part{.rows = Buffer<Row>(bags.rows.size()),
            .values = Buffer<float>(keep ? grads.rows * dim : 0),
            .sources = Buffer<std::uint32_t>(bags.rows.size()),
            .weights = Buffer<float>(bags.weights)};
  parallel_segments(bags.starts, dim, 2 * scalar_grain, [&](std::size_t begin, std::size_t end) {
    std::copy(bags.rows.data() + bags.starts[begin], bags.rows.data() + bags.starts[end],
              part.rows.data() + bags.starts[begin]);
    for (std::size_t bag = begin; bag < end; ++bag) {
      const std::uint32_t length = bags.starts[bag + 1] - bags.starts[bag];
      std::fill_n(part.sources.data() + bags.starts[bag], length, static_cast<std::uint32_t>(bag));
      if (!keep) continue;
      const float scale =
          mode == Pooling::mean ? 1.0F / static_cast<float>(std::max(length, 1U)) : 1.0F;
      std::ranges::transform(std::span(grads.data + (bag * grads.stride), dim),
                             &part.values[bag * dim], [scale](float grad) { return grad * scale; });
    }
  });
  if (keep) return part;
  return coalesce(
      {.rows = bags.rows, .values = grads.data, .sources = part.sources.data(), .winners = winners},
      dim);
}

void weight_gradients(Source source, std::size_t dim, const Bags& bags, const float* grads,
                      float* out) {
  const Plan plan = plan_for(Operation::reduce, dim);
  const Segments segments{.source = source,
                          .rows = bags.rows.data(),
                          .entries = bags.rows.size(),
                          .starts = bags.starts.data()};
  parallel_segments(bags.starts, 1, plan.grain, [&](std::size_t begin, std::size_t end) {
    kernels().dot(plan, segments, begin, end, grads, out);
  });
}

void update(const Terms& terms, const Step& step, std::size_t dim, const Trained& to) {
  const Kernels& kernel = kernels();
  const Plan plan = plan_for(Operation::update, dim);
  if (terms.coalesced) {
    parallel_for(terms.rows.size(), plan.grain, [&](std::size_t begin, std::size_t end) {
      kernel.update(plan, step, to,
                    {.rows = &terms.rows[begin],
                     .count = end - begin,
                     .known = end - begin,
                     .grads = terms.values + (begin * dim)});
    });
    return;
  }

  const Plan sum_plan = plan_for(Operation::reduce, dim);
  Grouping(terms, dim).each(false, [&](std::size_t, const Groups& groups) {
    alignas(64) float sums[max_dim];
    const std::size_t end = groups.rows.size();
    for (std::size_t at = 0; at < end; at += plan.block) {
      const std::size_t count = std::min(plan.block, end - at);
      kernel.sum(sum_plan, groups.terms, at, at + count, false, sums);
      const std::size_t next = groups.terms.starts[at + count];
      kernel.update(plan, step, to,
                    {.rows = &groups.rows[at],
                     .count = count,
                     .known = end - at,
                     .grads = sums,
                     .later_grads = terms.values,
                     .later_rows = groups.terms.rows + next,
                     .later_count = groups.terms.entries - next});
    }
  });
}

}  // namespace keyrow::cpu
