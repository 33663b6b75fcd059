// Launches the kernels that walk rows, each job by its own plan.
#include "cuda/kernels/rows.h"

#include <ranges>

#include "cuda/queue.h"

namespace keyrow::cuda {
namespace {

// A 16-bit array is keyrow's own, and so aligned and dense.
LanePlan plan_of(std::size_t dim, std::initializer_list<Source> arrays) {
  bool narrow = false;
  std::uintptr_t addresses = 0;
  for (const Source& array : arrays) {
    narrow = narrow || array.dtype != Dtype::float32;
    addresses |= reinterpret_cast<std::uintptr_t>(array.data) | (array.stride * sizeof(float));
  }
  const LanePlan plan = lane_plan_for(dim, narrow, addresses);
  return replan() ? replan()(plan) : plan;
}

// The runs that must be summed before the segments of some jobs are.
class LaterRuns {
 public:
  explicit LaterRuns(Queue& queue) : queue_(queue), jobs_(queue.host()) {}

  Walk add(LanePlan plan, Count count, const Segments& segments) {
    if (segments.starts == nullptr || segments.entries <= run_length) return {plan};
    jobs_.push_back({{plan, queue_.borrow<float>(runs_in(segments) * plan.dim)}, count, segments});
    return jobs_.back();
  }

  void launch() {
    queue_.launch_kernel<SumRuns>([&](const auto& add) {
      for (const SumRuns& job : jobs_) add(job, runs_in(job.segments) * job.plan.lanes);
    });
  }

 private:
  static std::size_t runs_in(const Segments& segments) {
    return (segments.entries / run_length) + 1;
  }

  Queue& queue_;
  List<SumRuns> jobs_;
};

template <class Formula>
StepRows<Formula> step_of(const Optimize& job, const Walk& walk, const Formula& formula,
                          float* rates) {
  return {walk, job.count, job.slots, job.grads, job.to, formula, rates};
}

}  // namespace

std::function<LanePlan(LanePlan)>& replan() {
  static std::function<LanePlan(LanePlan)> hook;
  return hook;
}

void Queue::record(std::span<const Move> jobs) {
  LaterRuns runs(*this);
  List<MoveRows> moves(host());
  for (const Move& job : jobs) {
    if (const auto* copy = std::get_if<Copy>(&job)) {
      moves.push_back({{plan_of(copy->dim, {copy->from, copy->to})}, job});
      continue;
    }
    const auto& reduce = std::get<Reduce>(job);
    const LanePlan plan = plan_of(reduce.dim, {reduce.segments.source, reduce.out});
    moves.push_back({reduce.max ? Walk{plan} : runs.add(plan, reduce.count, reduce.segments), job});
  }
  runs.launch();
  launch_kernel<MoveRows>([&](const auto& add) {
    for (const MoveRows& move : moves) {
      add(move,
          std::visit([](const auto& job) { return job.count.most; }, move.job) * move.plan.lanes);
    }
  });
}

void Queue::record(std::span<const Dot> jobs) {
  launch_kernel<Dot>([&](const auto& add) {
    for (const Dot& job : jobs) add(job, job.segments.entries * row_sum_lanes);
  });
}

void Queue::record(std::span<const Fill> jobs) {
  launch_kernel<Fill>([&](const auto& add) {
    for (const Fill& job : jobs) add(job, job.count.most * plain_lane_plan(job.dim).lanes);
  });
}

// Each formula that some job has takes one launch.
void Queue::record(std::span<const Optimize> jobs) {
  LaterRuns runs(*this);
  List<Walk> walks(host());
  List<float*> rates(host());
  for (const Optimize& job : jobs) {
    const Source state{nullptr, 0, job.to.state.dtype};
    walks.push_back(
        runs.add(plan_of(job.dim, {job.grads.source, job.to.values, state}), job.count, job.grads));
    rates.push_back(
        borrow<float>(std::holds_alternative<RowwiseAdagradStep>(job.step) ? job.count.most : 0));
  }
  runs.launch();

  const auto launch_steps = [&]<class Formula>(std::type_identity<Formula>) {
    launch_kernel<StepRows<Formula>>([&](const auto& add) {
      for (const auto& [job, walk, own_rates] : std::views::zip(jobs, walks, rates)) {
        const unsigned lanes = rowwise_formula<Formula> ? row_sum_lanes : walk.plan.lanes;
        if (const auto* formula = std::get_if<Formula>(&job.step)) {
          add(step_of(job, walk, *formula, own_rates), job.count.most * lanes);
        }
        if constexpr (std::is_same_v<Formula, SgdStep>) {
          if (const auto* rowwise = std::get_if<RowwiseAdagradStep>(&job.step)) {
            add(step_of(job, walk, SgdStep{rowwise->descent}, own_rates), job.count.most * lanes);
          }
        }
      }
    });
  };
  // Row-wise formulas go first, since they end with an SgdStep.
  [&]<class... Formulas>(std::type_identity<std::variant<Formulas...>>) {
    ((rowwise_formula<Formulas> ? launch_steps(std::type_identity<Formulas>{}) : void()), ...);
    ((rowwise_formula<Formulas> ? void() : launch_steps(std::type_identity<Formulas>{})), ...);
  }(std::type_identity<Step>{});
}

}  // namespace keyrow::cuda
