#include "fuse/executable.h"

#include <algorithm>
#include <bit>

#include "fuse/cuda/loader.h"
#include "fuse/emit/simt.h"
#include "fuse/frame.h"
#include "keyrow/fuse/simt/abi.h"
#include "runtime/cuda/call.h"

namespace keyrow::fuse {
namespace {

using kernel::FaultRecord;

constexpr std::int64_t most_sorted = INT32_MAX;

// Whether the check is of a gather whose only index is a trusted input.
bool is_needless(const Graph& graph, const Check& check, std::span<const Array> inputs) {
  const Node& node = graph[check.node];
  if (node.op != Op::gather || node.operands.size() != 2) return false;
  const Node* index = &graph[node.operands[1]];
  while (index->op == Op::view) index = &graph[index->operands[0]];
  return index->op == Op::input && inputs[index->number].trusted;
}

class Call {
 public:
  explicit Call(Frame& frame) : frame_(frame), plan_(frame.plan), call_(plan_.device) {
    for (std::size_t i = 0; i < plan_.graph.inputs().size(); ++i) {
      const Storage& buffer = plan_.buffers[i];
      if (buffer.first_stage >= plan_.stages.size() || frame.bytes(buffer) != 0) continue;
      frame.owners[i] = take(buffer);
      frame.pointers[i] = frame.owners[i].get();
    }
    if (plan_.checks.empty()) return;
    records_ = call_.take<FaultRecord>(plan_.stages.size() + 1);
    call_.clear(records_.data(), records_.size);
  }

  void run(std::size_t number, cuda::Kernel kernel) {
    const Stage& stage = plan_.stages[number];
    frame_.allocate(number, [&](const Storage& buffer) { return take(buffer); });
    if (stage.sort) check_size(*stage.sort);
    const std::vector<std::int64_t> words = launch_words(number);
    call_.launch(kernel, evaluate(stage.items, frame_.numbers) * stage.team,
                 std::as_bytes(std::span(words)));
    if (stage.sort) sort(*stage.sort);
    frame_.release(number);
  }

  // The call's one wait.
  void confirm() {
    call_.check(failed(), [this](std::uint32_t any) {
      if (any != 0) report();
    });
    call_.confirm();
  }

 private:
  // A bad index is replaced by 0, so even an empty axis gets room for that position.
  std::shared_ptr<void> take(const Storage& buffer) {
    const std::size_t bytes = frame_.bytes(buffer, 1);
    std::shared_ptr<void> memory = frame_.owners[&buffer - plan_.buffers.data()];
    if (!memory) memory = call_.take<std::byte>(bytes).owner;
    if (buffer.zeroed || frame_.bytes(buffer) == 0)
      call_.clear(static_cast<std::byte*>(memory.get()), bytes);
    return memory;
  }

  // The flag has the place of one more record.
  [[nodiscard]] std::uint32_t* failed() const {
    return reinterpret_cast<std::uint32_t*>(records_.data());
  }

  // A kernel::GpuLaunch, whose array of numbers is never empty.
  [[nodiscard]] std::vector<std::int64_t> launch_words(std::size_t stage) const {
    const auto word = [](const void* pointer) { return std::bit_cast<std::int64_t>(pointer); };
    std::vector<std::int64_t> words{
        word(failed()), word(plan_.checks.empty() ? nullptr : records_.data() + 1 + stage)};
    for (const void* const pointer : frame_.pointers) words.push_back(word(pointer));
    words.insert(words.end(), frame_.numbers.begin(), frame_.numbers.end());
    if (frame_.numbers.empty()) words.push_back(0);
    return words;
  }

  [[nodiscard]] std::int64_t entries(const Sort& pairs) const {
    return size_at(plan_.buffers[pairs.keys].shape[0], frame_.numbers);
  }

  void check_size(const Sort& pairs) const {
    if (std::max(entries(pairs), evaluate(pairs.key_limit, frame_.numbers)) <= most_sorted) return;
    fail_at(plan_.buffers[pairs.keys].node, Op::scatter_add,
            "on a GPU it takes up to {} indices, into as many places", most_sorted);
  }

  void sort(const Sort& pairs) {
    const auto count = static_cast<std::size_t>(entries(pairs));
    if (count == 0) return;
    const auto at = [&](int buffer) {
      return static_cast<std::uint32_t*>(frame_.pointers[buffer]);
    };
    const std::uint64_t last_key =
        std::max<std::int64_t>(evaluate(pairs.key_limit, frame_.numbers) - 1, 1);
    const auto with = [&](std::span<std::byte> work) {
      return cuda::driver().sort(work, {at(pairs.keys), at(pairs.values)},
                                 {at(pairs.sorted_keys), at(pairs.sorted_values)}, count,
                                 static_cast<int>(std::bit_width(last_key)), call_.stream());
    };
    with(call_.take<std::byte>(with({})).span());
  }

  // The earliest stage's, because later ones ran on what it made up.
  void report() {
    std::vector<FaultRecord> records(plan_.stages.size());
    call_.copy(records.data(), records_.data() + 1, records.size());
    for (const auto& [words] : records) {
      if (words[FaultRecord::check] == 0) continue;
      const auto whole = [](unsigned long long high, unsigned long long low) {
        return static_cast<std::int64_t>((high << 32) | static_cast<std::uint32_t>(low));
      };
      frame_.report(whole(0, words[FaultRecord::check]),
                    whole(words[FaultRecord::value_high], words[FaultRecord::value_low]),
                    whole(words[FaultRecord::limit_high], words[FaultRecord::limit_low]));
    }
  }

  Frame& frame_;
  const Plan& plan_;
  cuda::Call call_;
  cuda::Array<FaultRecord> records_;
};

class GpuExecutable final : public Executable {
 public:
  GpuExecutable(Plan plan, const std::string& headers)
      : Executable(std::move(plan)),
        stages_(load_gpu_stages(emit_simt(plan_), plan_.stages.size(), headers, plan_.device)) {}

  void run(Frame& frame, std::span<const Array> inputs) const override {
    Call call(frame);
    for (std::size_t i = 0; i < stages_.size(); ++i) call.run(i, stages_[i]);
    const auto needless = [&](const Check& check) {
      return is_needless(plan_.graph, check, inputs);
    };
    if (!std::ranges::all_of(plan_.checks, needless)) call.confirm();
  }

 private:
  std::vector<cuda::Kernel> stages_;
};

}  // namespace

std::unique_ptr<Executable> build_for_gpu(Plan&& plan, const std::string& headers) {
  return std::make_unique<GpuExecutable>(std::move(plan), headers);
}

}  // namespace keyrow::fuse
