#include "table/cpu/backward.h"

#include "keyrow/table.h"
#include "table/cpu/grouping.h"
#include "table/cpu/kernels.h"
#include "table/cpu/parallel_segments.h"

namespace keyrow::cpu {
namespace {

constexpr std::size_t scalar_grain = 16384;

// Stepping a row costs about as much as adding this many gradients.
constexpr std::size_t step_cost = 4;

template <class T>
Buffer<T> permuted(const T* values, std::span<const std::uint32_t> positions) {
  Buffer<T> out(values != nullptr ? positions.size() : 0);
  parallel_for(out.size(), scalar_grain, [&](std::size_t begin, std::size_t end) {
    for (std::size_t i = begin; i < end; ++i) out[i] = values[positions[i]];
  });
  return out;
}

// Terms as one segment for each distinct row.
struct Grouped {
  explicit Grouped(const Terms& terms) : grouping(terms.rows.size()) {
    grouping.group(terms.rows);
    const auto positions = grouping.positions();
    sources = permuted(terms.sources, positions);
    weights = permuted(terms.weights, positions);
    segments = {.source = terms.values,
                .rows = sources.empty() ? positions.data() : sources.data(),
                .entries = positions.size(),
                .starts = grouping.starts().data(),
                .weights = weights.data(),
                .winners = terms.winners,
                .names = positions.data()};
  }

  Grouping grouping;
  Buffer<std::uint32_t> sources;
  Buffer<float> weights;
  Segments segments{};
};

}  // namespace

Gradient::Part coalesce(const Terms& terms, std::size_t dim) {
  const Plan plan = plan_for(Operation::reduce, dim);
  const Grouped grouped(terms);
  const auto rows = grouped.grouping.rows();
  Buffer<float> sums(rows.size() * dim);
  parallel_segments(
      grouped.grouping.starts(), 1, plan.grain, [&](std::size_t begin, std::size_t end) {
        kernels().sum(plan, grouped.segments, begin, end, false, sums.data() + (begin * dim));
      });
  return {.rows = Buffer<Row>(rows), .values = std::move(sums), .coalesced = true};
}

Gradient::Part pool_backward(const Bags& bags, Pooling mode, const std::uint32_t* winners,
                             std::span<const float> grads, std::size_t dim) {
  // The gradient is copied, because its owner may write to it before the step.
  const bool keep = mode != Pooling::max;
  Gradient::Part part{.rows = Buffer<Row>(bags.rows),
                      .values = Buffer<float>(keep ? grads.size() : 0),
                      .sources = Buffer<std::uint32_t>(bags.rows.size()),
                      .weights = Buffer<float>(bags.weights)};
  parallel_segments(bags.starts, dim, 2 * scalar_grain, [&](std::size_t begin, std::size_t end) {
    for (std::size_t bag = begin; bag < end; ++bag) {
      const std::uint32_t length = bags.starts[bag + 1] - bags.starts[bag];
      std::fill_n(part.sources.data() + bags.starts[bag], length, static_cast<std::uint32_t>(bag));
      if (!keep) continue;
      const float scale =
          mode == Pooling::mean ? 1.0F / static_cast<float>(std::max(length, 1U)) : 1.0F;
      std::ranges::transform(grads.subspan(bag * dim, dim), &part.values[bag * dim],
                             [scale](float grad) { return grad * scale; });
    }
  });
  if (keep) return part;
  return coalesce({.rows = bags.rows,
                   .values = grads.data(),
                   .sources = part.sources.data(),
                   .winners = winners},
                  dim);
}

void weight_gradients(const float* source, std::size_t dim, const Bags& bags, const float* grads,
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

void update(const Terms& terms, const Step& step, std::size_t dim, float* values, float* state) {
  const Kernels& kernel = kernels();
  const Plan plan = plan_for(Operation::update, dim);
  if (terms.coalesced) {
    parallel_for(terms.rows.size(), plan.grain, [&](std::size_t begin, std::size_t end) {
      kernel.update(plan, step, &terms.rows[begin], end - begin, end - begin,
                    terms.values + (begin * dim), values, state);
    });
    return;
  }

  const Plan sum_plan = plan_for(Operation::reduce, dim);
  const Grouped grouped(terms);
  const auto rows = grouped.grouping.rows();
  parallel_segments(grouped.grouping.starts(), step_cost, plan.grain * step_cost,
                    [&](std::size_t begin, std::size_t end) {
                      alignas(64) float sums[max_dim];
                      for (std::size_t at = begin; at < end; at += plan.block) {
                        const std::size_t count = std::min(plan.block, end - at);
                        kernel.sum(sum_plan, grouped.segments, at, at + count, false, sums);
                        kernel.update(plan, step, &rows[at], count, end - at, sums, values, state);
                      }
                    });
}

}  // namespace keyrow::cpu
