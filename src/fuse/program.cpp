#include "keyrow/fuse/program.h"

#include <mutex>

#include "fuse/emit/cpu.h"
#include "fuse/emit/simt.h"
#include "fuse/executable.h"
#include "fuse/passes/passes.h"

namespace keyrow::fuse {
namespace {

// What a node asks of its sizes, beyond their being equal.
void check_sizes(const Graph& graph, int id, std::span<const std::int64_t> sizes) {
  const Node& node = graph[id];
  const auto size = [&](int of, std::size_t axis) { return size_at(graph[of].shape[axis], sizes); };
  if (node.op == Op::gather || node.op == Op::scatter_add) {
    for (std::size_t j = 0; j < node.axes.size(); ++j) {
      const std::int64_t room = size(node.operands[0], j);
      if (node.axes[j] >= 0 && size(node.operands[1], node.axes[j]) > room) {
        fail_at(id, node.op, "its index is larger than its source, whose axis {} has size {}", j,
                room);
      }
    }
  } else if (has_bags(node) || node.op == Op::spread) {
    const std::int64_t bags =
        node.op == Op::spread ? size(node.operands[0], 0) : size(id, node.axes[0]);
    const std::int64_t offsets = size(node.operands[1], 0);
    if (offsets != bags && offsets != bags + 1) {
      fail_at(id, node.op, "{} bags cannot have {} offsets", bags, offsets);
    }
    if (covers(node) && (offsets != bags || (bags == 0 && size(id, 0) != 0))) {
      fail_at(id, node.op, "its bags must have one offset each, and hold all positions");
    }
  } else if (is_reduction(node.op) && node.number == 1) {
    for (const int axis : node.axes) {
      if (size(node.operands[0], axis) == 0) fail_at(id, node.op, "axis {} is empty", axis);
    }
  }
}

std::vector<std::int64_t> bind_sizes(const Graph& graph, std::span<const Array> inputs) {
  if (inputs.size() != graph.inputs().size()) {
    fail("the graph takes {} inputs, got {}", graph.inputs().size(), inputs.size());
  }
  std::vector<std::int64_t> sizes(graph.dim_count(), -1);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Array& array = inputs[i];
    const Node& node = graph[graph.inputs()[i]];
    if (array.dtype != node.dtype || array.rank != node.shape.size()) {
      fail_at(i, node.op, "it takes {}{}, got {} of rank {}", name(node.dtype), text(node.shape),
              name(array.dtype), array.rank);
    }
    if (array.device != inputs[0].device) {
      fail_at(i, node.op, "it is on {}, and the first input on {}", text(array.device),
              text(inputs[0].device));
    }
    for (std::size_t j = 0; j < array.rank; ++j) {
      const Dim dim = node.shape[j];
      if (!is_fixed(dim) && sizes[number_of(dim)] < 0) sizes[number_of(dim)] = array.shape[j];
      if (size_at(dim, sizes) != array.shape[j]) {
        fail_at(i, node.op, "axis {} must have size {}, got {}", j, size_at(dim, sizes),
                array.shape[j]);
      }
    }
  }
  for (int id = 0; id < std::ssize(graph.nodes()); ++id) check_sizes(graph, id, sizes);
  return sizes;
}

bool accepts(const Plan& plan, std::span<const Array> inputs) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].device != plan.device || !fits(plan.buffers[i], inputs[i])) return false;
  }
  return true;
}

}  // namespace

Array::Array(const void* data, Dtype dtype, std::span<const std::int64_t> sizes,
             std::span<const std::int64_t> steps, Device device)
    : data(data), dtype(dtype), rank(sizes.size()), device(device) {
  if (rank > max_rank) fail("an array may have up to 6 axes, got {}", rank);
  if (!steps.empty() && steps.size() != rank) fail("an array needs a stride for each axis");
  std::int64_t dense = 1;
  for (std::size_t j = rank; j-- > 0;) {
    if (sizes[j] < 0) fail("an array's size must not be negative, got {}", sizes[j]);
    shape[j] = sizes[j];
    strides[j] = steps.empty() ? dense : steps[j];
    if (__builtin_mul_overflow(dense, sizes[j], &dense)) fail("an array has 2^63 elements or more");
  }
  if (data == nullptr && dense != 0) fail("an array that is not empty needs data");
}

struct Program::State {
  Graph graph;
  Template wanted;
  std::string headers;
  std::mutex mutex;
  std::vector<std::unique_ptr<Executable>> executables;

  const Executable& executable(std::span<const Array> inputs, std::span<const std::int64_t> sizes) {
    std::unique_lock lock(mutex);
    for (const auto& known : executables) {
      if (accepts(known->plan(), inputs)) return *known;
    }
    lock.unlock();  // Other threads' calls go on while this one compiles.
    Plan plan = make_plan(graph, wanted, inputs, sizes);
    const auto build = plan.device.is_gpu() ? build_for_gpu : build_for_cpu;
    auto fresh = build(std::move(plan), headers);
    lock.lock();
    return *executables.emplace_back(std::move(fresh));
  }
};

Program::Program(const Graph& graph, Template wanted, std::string_view headers)
    : state_(new State{graph.pruned(graph.outputs()), wanted, std::string(headers)}) {
  if (graph.outputs().empty()) fail("the graph has no outputs");
}

Program::Program(Program&&) noexcept = default;
Program& Program::operator=(Program&&) noexcept = default;
Program::~Program() = default;

std::vector<Result> Program::operator()(std::span<const Array> inputs,
                                        const Allocator& allocate) const {
  std::vector<std::int64_t> sizes = bind_sizes(state_->graph, inputs);
  const Executable& executable = state_->executable(inputs, sizes);
  Frame frame(executable.plan(), inputs, std::move(sizes));
  if (allocate && executable.plan().device.is_gpu()) frame.place_outputs(allocate);
  executable.run(frame, inputs);
  return frame.results();
}

void Program::prepare(std::span<const Array> inputs) const {
  state_->executable(inputs, bind_sizes(state_->graph, inputs));
}

Explanation Program::explain(std::span<const Array> inputs) const {
  Plan plan = make_plan(state_->graph, state_->wanted, inputs, bind_sizes(state_->graph, inputs));
  return {plan.graph.text(), plan.kind, plan.rewrites, plan.stages.size(),
          plan.device.is_gpu() ? emit_simt(plan) : emit_cpu(plan)};
}

}  // namespace keyrow::fuse
