#include <cstring>
#include <mutex>

#include "fuse/cpu/loader.h"
#include "fuse/emit/cpu.h"
#include "fuse/executable.h"
#include "fuse/frame.h"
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

class Call {
 public:
  explicit Call(Frame& frame) : frame_(frame), plan_(frame.plan) {}

  void run(std::size_t number, StageFunction function) {
    frame_.allocate(number, [&](const Storage& buffer) {
      return allocate(frame_.bytes(buffer), buffer.zeroed);
    });
    divide(number, function);
    frame_.release(number);
  }

 private:
  struct Box {
    std::array<Index, max_rank + 1> begin{}, end{};
  };

  // Threads divide the outermost shared loop that is long enough, or else the longest.
  void divide(std::size_t number, StageFunction function) {
    const Stage& stage = plan_.stages[number];
    const Nest& first = stage.nests[0];
    const Index threads = num_threads();
    Box whole;
    std::size_t axis = 0;
    for (std::size_t i = 0; i < stage.shared; ++i) {
      whole.end[i] = size_at(first.loops[i].size, frame_.numbers);
      if (whole.end[axis] < 8 * threads && whole.end[i] > whole.end[axis]) axis = i;
    }
    if (stage.owned_axis) {
      const Shape& shape = plan_.buffers[first.writes[0].target->number].shape;
      whole.end[0] = size_at(shape[*stage.owned_axis], frame_.numbers);
    }

    double work = 0;
    for (const Nest& nest : stage.nests) work += nest.work(frame_.numbers);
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
    std::vector<void*> pointers = frame_.pointers;
    std::vector<Buffer<std::byte>> tiles;
    for (std::size_t i = 0; i < pointers.size(); ++i) {
      const Storage& buffer = plan_.buffers[i];
      if (buffer.place == Place::tile && buffer.first_stage == number) {
        pointers[i] = tiles.emplace_back(frame_.bytes(buffer)).data();
      }
    }
    try {
      function({pointers.data(), frame_.numbers.data(), part.begin.data(), part.end.data()});
    } catch (const Fault& fault) {
      frame_.report(fault.check, fault.value, fault.limit);
    }
  }

  Frame& frame_;
  const Plan& plan_;
  std::mutex mutex_;
  std::exception_ptr error_;  // That of the earliest task, so that threads do not change it.
  std::size_t failed_task_ = 0;
};

class CpuExecutable final : public Executable {
 public:
  CpuExecutable(Plan plan, const std::string& headers)
      : Executable(std::move(plan)),
        stages_(load_stages(emit_cpu(plan_), plan_.stages.size(), headers)) {}

  void run(Frame& frame, std::span<const Array>) const override {
    Call call(frame);
    for (std::size_t i = 0; i < stages_.size(); ++i) call.run(i, stages_[i]);
  }

 private:
  std::vector<StageFunction> stages_;
};

}  // namespace

std::unique_ptr<Executable> build_for_cpu(Plan&& plan, const std::string& headers) {
  return std::make_unique<CpuExecutable>(std::move(plan), headers);
}

}  // namespace keyrow::fuse
