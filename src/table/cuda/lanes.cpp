#include "table/cuda/lanes.h"

namespace keyrow::cuda {
namespace {

bool is_narrow(Dtype dtype) { return dtype != Dtype::float32; }

std::uintptr_t bits_of(const void* address) { return reinterpret_cast<std::uintptr_t>(address); }

// A 16-bit array is keyrow's own, and so aligned and dense.
LanePlan plan_of(std::size_t dim, Source from, std::size_t stride, const void* to,
                 bool narrow_to = false) {
  const std::uintptr_t addresses = bits_of(from.data) | (stride * sizeof(float)) | bits_of(to);
  const LanePlan plan = lane_plan_for(dim, is_narrow(from.dtype) || narrow_to, addresses);
  return replan() ? replan()(plan) : plan;
}

// Launches kernel<width>() with the plan's lanes for each of `rows`.
void launch(Call& call, const LanePlan& plan, std::size_t rows, const auto& kernel) {
  const auto at = [&]<int W>(std::integral_constant<int, W> width) {
    if (plan.width == unsigned{W}) call.launch(rows * plan.lanes, kernel(width));
  };
  at(std::integral_constant<int, 1>{});
  at(std::integral_constant<int, 2>{});
  at(std::integral_constant<int, 4>{});
  at(std::integral_constant<int, 8>{});
}

std::size_t run_count(std::size_t entries) {
  return entries > run_length ? (entries / run_length) + 1 : 0;
}

void sum_later_runs(Call& call, const Runs& runs, const LanePlan& plan) {
  launch(call, plan, run_count(runs.entries),
         [&](auto width) { return SumRuns<width>{runs, plan}; });
}

}  // namespace

std::function<LanePlan(LanePlan)>& replan() {
  static std::function<LanePlan(LanePlan)> hook;
  return hook;
}

void copy_rows(Call& call, const Copying& copying, std::size_t dim) {
  if (dim == 0) return;
  const LanePlan plan =
      plan_of(dim, copying.from, copying.stride, copying.to.data, is_narrow(copying.to.dtype));
  launch(call, plan, copying.count.most, [&](auto width) { return Copy<width>{copying, plan}; });
}

Array<float> room_for_runs(Call& call, std::size_t entries, std::size_t dim) {
  return call.take<float>(run_count(entries) * dim);
}

void sum_segments(Call& call, const Runs& runs, std::size_t dim, const std::uint32_t* lengths,
                  float* out) {
  const LanePlan plan = plan_of(dim, runs.source, runs.stride, out);
  sum_later_runs(call, runs, plan);
  launch(call, plan, runs.count.most,
         [&](auto width) { return Sum<width>{runs, plan, lengths, out}; });
}

void max_segments(Call& call, const Runs& runs, std::size_t dim, float* out,
                  std::uint32_t* winners) {
  const LanePlan plan = plan_of(dim, runs.source, runs.stride, out);
  launch(call, plan, runs.count.most,
         [&](auto width) { return Max<width>{runs, plan, out, winners}; });
}

void step_rows(Call& call, const Step& step, Updating updating, std::size_t dim) {
  const Runs& grads = updating.grads;
  const bool narrow = is_narrow(updating.to.values.dtype) || is_narrow(updating.to.state.dtype);
  const LanePlan plan = plan_of(dim, grads.source, grads.stride, nullptr, narrow);
  const auto update = [&]<class Formula>(const Formula& formula) {
    launch(call, plan, grads.count.most,
           [&](auto width) { return Update<width, Formula>{updating, plan, formula}; });
  };
  sum_later_runs(call, grads, plan);
  std::visit(
      [&]<class Formula>(const Formula& formula) {
        if constexpr (rowwise_formula<Formula>) {
          const auto rates = call.take<float>(grads.count.most);
          updating.rates = rates.data();
          call.launch(grads.count.most * row_sum_lanes, RowRates{updating, plan.dim, formula});
          update(SgdStep{.descent = formula.descent});
        } else {
          update(formula);
        }
      },
      step);
}

}  // namespace keyrow::cuda
