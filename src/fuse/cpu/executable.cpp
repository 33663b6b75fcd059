#include "fuse/cpu/executable.h"

#include <cstring>
#include <mutex>

#include "fuse/emit/cpu.h"
#include "fuse/passes/passes.h"
#include "keyrow/buffer.h"
#include "keyrow/runtime.h"
#include "runtime/pages.h"
#include "runtime/parallel.h"

namespace keyrow::fuse {
namespace {

using kernel::Index;

// The least work, in a nest's units, that is worth a thread: a few microseconds.
constexpr double grain = 1 << 16;

// From here on a buffer is fresh pages in any case, and those are zero already.
constexpr std::size_t fresh_bytes = (std::size_t{64} << 20) + 1;

std::shared_ptr<void> allocate(std::size_t bytes, bool zeroed) {
  if (zeroed && bytes >= fresh_bytes) {
    const auto pages = std::make_shared<Pages>(bytes);
    return {pages, pages->data()};
  }
  const auto buffer = std::make_shared<Buffer<std::byte>>(bytes);
  std::byte* const data = buffer->data();
  if (zeroed) {
    parallel_for(bytes, std::size_t{1} << 18, [=](std::size_t begin, std::size_t end) {
      std::memset(data + begin, 0, end - begin);
    });
  }
  return {buffer, data};
}

}  // namespace

class Executable::Call {
 public:
  Call(const Plan& plan, std::span<const Array> inputs, std::vector<Index> numbers)
      : plan_(plan),
        numbers_(std::move(numbers)),
        pointers_(plan.buffers.size()),
        owners_(plan.buffers.size()) {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      pointers_[i] = const_cast<void*>(inputs[i].data);
      const Storage& buffer = plan.buffers[i];
      for (std::size_t j = buffer.strides.size(); !buffer.layout.compact && j-- > 0;) {
        if (buffer.strides[j]->kind == Kind::number) numbers_.push_back(inputs[i].strides[j]);
      }
    }
  }

  void run(std::size_t number, StageFunction function) {
    for (std::size_t i = 0; i < pointers_.size(); ++i) {
      const Storage& buffer = plan_.buffers[i];
      if (buffer.first_stage != number || !is_shared(buffer)) continue;
      owners_[i] = allocate(bytes(buffer), buffer.zeroed);
      pointers_[i] = owners_[i].get();
    }
    divide(number, function);
    for (std::size_t i = 0; i < pointers_.size(); ++i) {
      const Storage& buffer = plan_.buffers[i];
      if (buffer.last_stage == number && buffer.place == Place::workspace) owners_[i].reset();
    }
  }

  [[nodiscard]] std::vector<Result> results() const {
    std::vector<Result> results;
    for (std::size_t i = 0; i < plan_.outputs.size(); ++i) {
      const Node& node = plan_.graph[plan_.graph.outputs()[i]];
      results.push_back({owners_[plan_.outputs[i]], node.dtype, node.shape});
      for (Dim& dim : results.back().shape) dim = size_at(dim, numbers_);
    }
    return results;
  }

 private:
  struct Box {
    std::array<Index, max_rank + 1> begin{}, end{};
  };

  static bool is_shared(const Storage& buffer) {
    return buffer.place == Place::output || buffer.place == Place::workspace;
  }

  [[nodiscard]] std::size_t bytes(const Storage& buffer) const {
    std::size_t bytes = size_of(buffer.dtype);
    for (std::size_t j = 0; j < buffer.shape.size(); ++j) {
      if (has(buffer.layout.varies & ~buffer.dropped, j) &&
          __builtin_mul_overflow(bytes, size_at(buffer.shape[j], numbers_), &bytes)) {
        fail<OutOfMemory>("out of memory: the value of node %", buffer.node, " is too large");
      }
    }
    return bytes;
  }

  // Threads divide the outermost shared loop that is long enough, or else the longest.
  void divide(std::size_t number, StageFunction function) {
    const Stage& stage = plan_.stages[number];
    const Nest& first = stage.nests[0];
    const Index threads = num_threads();
    Box whole;
    std::size_t axis = 0;
    for (std::size_t i = 0; i < stage.shared; ++i) {
      whole.end[i] = size_at(first.loops[i].size, numbers_);
      if (whole.end[axis] < 8 * threads && whole.end[i] > whole.end[axis]) axis = i;
    }
    if (stage.owned_axis) {
      const Shape& shape = plan_.buffers[first.writes[0].target->number].shape;
      whole.end[0] = size_at(shape[*stage.owned_axis], numbers_);
    }

    double work = 0;
    for (const Nest& nest : stage.nests) work += nest.work(numbers_);
    const Index size = whole.end[axis];
    const Index most = threads == 1 || stage.owned_axis ? threads : 8 * threads;
    auto count =
        static_cast<Index>(std::min(work / grain, static_cast<double>(std::min(size, most))));
    count = count > threads ? count - (count % threads) : std::max<Index>(count, 1);
    parallel_tasks(count, [&](std::size_t task) {
      Box part = whole;
      part.begin[axis] = size * static_cast<Index>(task) / count;
      part.end[axis] = size * static_cast<Index>(task + 1) / count;
      try {
        launch(number, function, part);
      } catch (...) {
        const std::scoped_lock lock(mutex_);
        if (error_ && failed_task_ < task) return;
        error_ = std::current_exception();
        failed_task_ = task;
      }
    });
    if (error_) std::rethrow_exception(error_);
  }

  void launch(std::size_t number, StageFunction function, const Box& part) const {
    std::vector<void*> pointers = pointers_;
    std::vector<Buffer<std::byte>> tiles;
    for (std::size_t i = 0; i < pointers.size(); ++i) {
      const Storage& buffer = plan_.buffers[i];
      if (buffer.place == Place::tile && buffer.first_stage == number) {
        pointers[i] = tiles.emplace_back(bytes(buffer)).data();
      }
    }
    try {
      function({pointers.data(), numbers_.data(), part.begin.data(), part.end.data()});
    } catch (const Fault& fault) {
      report(fault);
    }
  }

  [[noreturn]] void report(const Fault& fault) const {
    const auto [what, node] = plan_.checks[fault.check];
    const std::string where =
        ", at node %" + std::to_string(node) + " = " + text(plan_.graph[node]);
    if (what == Check::index) {
      fail<std::out_of_range>("index ", fault.value, " is out of range for size ", fault.limit,
                              where);
    }
    if (what == Check::divisor) fail<DivisionByZero>("integer division by zero", where);
    fail("offsets must start at 0, never decrease, and stay within the input", where);
  }

  const Plan& plan_;
  std::vector<Index> numbers_;
  std::vector<void*> pointers_;
  std::vector<std::shared_ptr<void>> owners_;
  std::mutex mutex_;
  std::exception_ptr error_;  // That of the earliest task, so that threads do not change it.
  std::size_t failed_task_ = 0;
};

Executable::Executable(Plan plan, const std::string& headers)
    : plan_(std::move(plan)), stages_(load_stages(emit_cpu(plan_), plan_.stages.size(), headers)) {}

bool Executable::accepts(std::span<const Array> inputs) const {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!fits(plan_.buffers[i], inputs[i])) return false;
  }
  return true;
}

std::vector<Result> Executable::run(std::span<const Array> inputs,
                                    std::vector<Index> numbers) const {
  Call call(plan_, inputs, std::move(numbers));
  for (std::size_t i = 0; i < stages_.size(); ++i) call.run(i, stages_[i]);
  return call.results();
}

}  // namespace keyrow::fuse
