#include "fuse/frame.h"

#include <ranges>

#include "keyrow/runtime.h"

namespace keyrow::fuse {

Frame::Frame(const Plan& plan, std::span<const Array> inputs, std::vector<std::int64_t> sizes)
    : plan(plan),
      numbers(std::move(sizes)),
      pointers(plan.buffers.size()),
      owners(plan.buffers.size()) {
  for (const Expr size : plan.derived_sizes) numbers.push_back(evaluate(size, numbers));
  numbers.resize(plan.number_count);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    pointers[i] = const_cast<void*>(inputs[i].data);
    const Storage& buffer = plan.buffers[i];
    if (buffer.layout.compact || bytes(buffer) == 0) continue;
    for (std::size_t j = 0; j < buffer.strides.size(); ++j) {
      if (buffer.strides[j]->kind == Kind::number) {
        numbers[buffer.strides[j]->number] = inputs[i].strides[j];
      }
    }
  }
}

std::size_t Frame::bytes(const Storage& buffer, std::int64_t least) const {
  std::size_t bytes = size_of(buffer.dtype);
  for (std::size_t j = 0; j < buffer.shape.size(); ++j) {
    if (has(buffer.layout.varies & ~buffer.dropped, j) &&
        __builtin_mul_overflow(bytes, std::max(size_at(buffer.shape[j], numbers), least), &bytes)) {
      fail<OutOfMemory>("out of memory: the value of node %{} is too large", buffer.node);
    }
  }
  return bytes;
}

void Frame::place_outputs(const Allocator& allocate) {
  for (const auto& [buffer, result] : std::views::zip(plan.outputs, results())) {
    const bool empty = bytes(plan.buffers[buffer]) == 0;
    void* const memory = allocate(result);
    if (!empty) owners[buffer] = {std::shared_ptr<void>(), memory};
  }
}

void Frame::allocate(std::size_t stage,
                     const std::function<std::shared_ptr<void>(const Storage&)>& take) {
  for (std::size_t i = 0; i < pointers.size(); ++i) {
    const Storage& buffer = plan.buffers[i];
    const bool shared = buffer.place == Place::output || buffer.place == Place::workspace;
    if (buffer.first_stage != stage || !shared) continue;
    owners[i] = take(buffer);
    pointers[i] = owners[i].get();
  }
}

void Frame::release(std::size_t stage) {
  for (std::size_t i = 0; i < pointers.size(); ++i) {
    const Storage& buffer = plan.buffers[i];
    if (buffer.last_stage == stage && buffer.place == Place::workspace) owners[i].reset();
  }
}

std::vector<Result> Frame::results() const {
  std::vector<Result> results;
  for (std::size_t i = 0; i < plan.outputs.size(); ++i) {
    const Node& node = plan.graph[plan.graph.outputs()[i]];
    results.push_back({owners[plan.outputs[i]], node.dtype, node.shape, plan.device});
    for (Dim& dim : results.back().shape) dim = size_at(dim, numbers);
  }
  return results;
}

void Frame::report(std::int64_t check, std::int64_t value, std::int64_t limit) const {
  const auto [what, node] = plan.checks[check];
  const std::string where = ", at node %" + std::to_string(node) + " = " + text(plan.graph[node]);
  if (what == Check::index) {
    fail<std::out_of_range>("index {} is out of range for size {}{}", value, limit, where);
  }
  if (what == Check::divisor) fail<DivisionByZero>("integer division by zero{}", where);
  fail("offsets must start at 0, never decrease, and stay within the input{}", where);
}

}  // namespace keyrow::fuse
