// The primitives that walk rows. Threads split only between rows and segments, so their number
// cannot change a sum.
#include <cstring>
#include <ranges>

#include "cpu/kernels.h"
#include "cpu/queue.h"
#include "cpu/tasks.h"
#include "table/codec.h"

namespace keyrow::cpu {
namespace {

// Arithmetic makes a row that is drawn or stepped about four times the work of one that is read.
constexpr std::size_t arithmetic = 4;

std::size_t lines_in(std::size_t dim) { return (dim + 15) / 16; }

struct Range {
  std::size_t begin;
  std::size_t end;
};

// Whole segments of about equal cost. An entry costs 1, and a segment `overhead` more.
Range share_of(const Piece& piece, Count count, const std::uint32_t* starts, std::size_t overhead) {
  const std::size_t size = count.get();
  if (starts == nullptr || piece.of == 1) return {piece.begin(size), piece.end(size)};
  const auto cost_before = [&](std::size_t s) { return starts[s] - starts[0] + (overhead * s); };
  const auto segment_at = [&](std::size_t cost) {
    return *std::ranges::lower_bound(std::views::iota(0UZ, size + 1), cost, {}, cost_before);
  };
  return {segment_at(piece.begin(cost_before(size))), segment_at(piece.end(cost_before(size)))};
}

std::size_t cost_of(const Copy& job) { return job.count.most * lines_in(job.dim); }
std::size_t cost_of(const auto& job) {
  return (job.count.most + job.segments.entries) * lines_in(job.dim);
}

// Quantised rows are short, so more of them are to be on their way.
Plan reading_plan(Operation operation, std::size_t dim, Source source) {
  Plan plan = plan_for(operation, dim);
  if (is_quantised(source.dtype))
    plan.prefetch = plan_for(operation, verbatim(source).stride).prefetch;
  return plan;
}

// Kernels fetch ahead of where they are, which leaves out their first rows.
void fetch_first(const Plan& plan, Source source, const std::uint32_t* rows, Range range) {
  if (rows == nullptr) return;
  const std::size_t bytes = stride_of(source.dtype, plan.dim) * size_of(source.dtype);
  for (std::size_t i = range.begin; i < std::min(range.end, range.begin + plan.prefetch); ++i) {
    const auto* const row = static_cast<const std::byte*>(source.from_row(rows[i]).data);
    for (std::size_t at = 0; at < bytes; at += 64) __builtin_prefetch(row + at);
  }
}

void run(Copy job, const Piece& piece) {
  const Plan plan = reading_plan(Operation::copy, job.dim, job.from);
  const Range range{piece.begin(job.count.get()), piece.end(job.count.get())};
  if (is_quantised(job.to.dtype)) return kernels().encode(job, range.begin, range.end);
  job.count = {range.end};
  fetch_first(plan, job.from, job.from_rows, range);
  kernels().copy(plan, job, range.begin, range.end);
}

void run(Reduce job, const Piece& piece) {
  const auto [begin, end] = share_of(piece, job.count, job.segments.starts, 1);
  const Plan plan = reading_plan(Operation::reduce, job.dim, job.segments.source);
  const Segments& in = job.segments;
  job.out = job.out.from_row(begin);
  fetch_first(plan, in.source, in.rows, {in.starts[begin], in.starts[end]});
  (job.max ? kernels().max : kernels().sum)(plan, job, begin, end);
}

void clear_recycled(const Fill& job, Range range) {
  const std::size_t bytes = job.state.stride * size_of(job.state.dtype);
  const std::size_t ahead = plan_for(Operation::copy, job.state.stride).prefetch;
  for (std::size_t i = range.begin; i < range.end; ++i) {
    if (job.slots[i] >= job.counts->end()) continue;
    __builtin_prefetch(job.state.from_row(job.slots[std::min(i + ahead, range.end - 1)]).data, 1);
    std::memset(job.state.from_row(job.slots[i]).data, 0, bytes);
  }
}

// Values are drawn a block at a time, straight into the result if there is one.
void draw(const Fill& job, Range range) {
  const Plan plan = plan_for(Operation::fill, job.dim);
  alignas(64) float scratch[max_dim];
  for (std::size_t at = range.begin; at < range.end; at += plan.block) {
    const std::size_t count = std::min(plan.block, range.end - at);
    float* const drawn = job.out != nullptr ? job.out + (at * job.dim) : scratch;
    const Target block{drawn, job.dim};
    kernels().fill(plan, job.draw, job.seed, job.keys + at, count, drawn);
    kernels().copy(
        plan,
        {.count = {range.end - at}, .from = block, .to = job.values, .to_rows = job.slots + at}, 0,
        count);
    if (job.out != nullptr && job.values.dtype != Dtype::float32)
      kernels().copy(
          plan, {.count = {count}, .from = job.values, .from_rows = job.slots + at, .to = block}, 0,
          count);
  }
}

// The pooling kernel sums a block of gradients into the L1 cache, and the formula then streams over
// those rows. Where few keys repeat, it reads the gradients of the others from where they lie.
void step(const Optimize& job, const Piece& piece) {
  const Kernels& kernel = kernels();
  const Segments& grads = job.grads;
  const Plan plan = plan_for(Operation::update, job.dim);
  const Plan sum_plan = plan_for(Operation::reduce, job.dim);
  const auto [begin, end] = share_of(piece, job.count, grads.starts, arithmetic);
  const auto given = [data = static_cast<const float*>(grads.source.data),
                      stride = grads.source.stride](std::size_t row) {
    return data + (row * stride);
  };
  alignas(64) float sums[max_dim];
  const float* rows[largest_update_block];
  const auto sum = [&](std::size_t first, std::size_t count, std::size_t place) {
    kernel.sum(sum_plan, {.segments = grads, .out = {sums + (place * job.dim), job.dim}}, first,
               first + count);
    for (std::size_t i = place; i < place + count; ++i) rows[i] = sums + (i * job.dim);
  };

  fetch_first(plan, job.to.values, job.slots, {begin, end});
  for (std::size_t at = begin; at < end; at += plan.block) {
    const std::size_t count = std::min(plan.block, end - at);
    StepBlock block{job.slots + at, count, end - at, rows};
    if (grads.starts == nullptr) {
      for (std::size_t i = 0; i < count; ++i) rows[i] = given(at + i);
    } else {
      const std::uint32_t* const starts = grads.starts + at;
      if (grads.weights != nullptr || starts[count] - starts[0] > count + (count / 8)) {
        sum(at, count, 0);
      } else {
        for (std::size_t i = 0; i < count; ++i) {
          rows[i] = given(grads.rows[starts[i]]);
          if (starts[i + 1] - starts[i] != 1) sum(at + i, 1, i);
        }
      }
      block.later_grads = grads.source;
      block.later_rows = grads.rows + starts[count];
      block.later_count = grads.entries - starts[count];
    }
    kernel.update(plan, job.step->formula, job.to, block);
  }
}

}  // namespace

void Queue::record(std::span<const Move> jobs) {
  record_tasks(
      *this, "move rows", jobs,
      [](const Move& move) {
        return std::visit([](const auto& job) { return cost_of(job); }, move);
      },
      [](const Move& move, const Piece& piece) {
        std::visit([&](const auto& job) { run(job, piece); }, move);
      });
}

void Queue::record(std::span<const Dot> jobs) {
  record_tasks(*this, "dot", jobs, &cost_of<Dot>, [](const Dot& job, const Piece& piece) {
    const auto [begin, end] = share_of(piece, job.count, job.segments.starts, 1);
    kernels().dot(plan_for(Operation::reduce, job.dim), job, begin, end);
  });
}

void Queue::record(std::span<const Fill> jobs) {
  record_tasks(
      *this, "fill", jobs,
      [](const Fill& job) { return job.count.most * arithmetic * lines_in(job.dim); },
      [](const Fill& job, const Piece& piece) {
        const Range range{piece.begin(job.count.get()), piece.end(job.count.get())};
        if (job.state.data != nullptr) clear_recycled(job, range);
        if (job.values.data != nullptr) draw(job, range);
      });
}

void Queue::record(std::span<const Optimize> jobs) {
  record_tasks(
      *this, "optimize", jobs,
      [](const Optimize& job) { return job.count.most * arithmetic * lines_in(job.dim); }, &step);
}

}  // namespace keyrow::cpu
