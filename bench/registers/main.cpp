// Times keyrow::reg beside Highway on one thread. docs/performance.md gives the method.
#include <algorithm>
#include <chrono>
#include <print>
#include <random>
#include <span>
#include <vector>

#include "kernels.h"
#include "keyrow/buffer.h"

namespace bench {
namespace {

// Four arrays in one block, on cache lines and with starts that do not alias.
class Data {
 public:
  explicit Data(std::size_t count) : step_((count + 1023) / 1024 * 1024 + 272), all_(5 * step_) {
    std::minstd_rand engine(count);
    std::uniform_real_distribution<float> value(0.5F, 1);
    for (float& x : all_) x = value(engine);
  }

  Arrays arrays() { return {&all_[3 * step_], all_.data(), &all_[step_], &all_[2 * step_]}; }
  bool operator==(const Data& other) const { return std::ranges::equal(all_, other.all_); }

 private:
  std::size_t step_;
  keyrow::Buffer<float> all_;
};

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

bool race(const char* name, const char* style, Kernel ours, Kernel theirs, std::size_t count) {
  Data data(count);
  Data check(count);
  ours(data.arrays(), count);
  theirs(check.arrays(), count);
  if (data != check) {
    std::println("{} gives different results", name);
    return false;
  }

  const std::size_t calls = std::max<std::size_t>(4'000'000 / count, 1);
  const auto nanoseconds = [&](Kernel kernel) {
    const auto start = std::chrono::steady_clock::now();
    for (std::size_t call = 0; call < calls; ++call) kernel(data.arrays(), count);
    const std::chrono::duration<double, std::nano> spent = std::chrono::steady_clock::now() - start;
    return spent.count() / static_cast<double>(calls * count);
  };
  std::vector<double> our_times;
  std::vector<double> their_times;
  for (int round = 0; round < 41; ++round) {
    our_times.push_back(nanoseconds(ours));
    their_times.push_back(nanoseconds(theirs));
  }
  std::println("| {} | {} | {} | {:.3f} | {:.3f} | {:.2f} |", name, style, count, median(our_times),
               median(their_times), median(our_times) / median(their_times));
  return true;
}

bool race_all(const char* style, const Kernels& ours, const Kernels& theirs) {
  bool correct = true;
  for (const std::size_t count : {1501, 16'000'003}) {
    correct &= race("select", style, ours.select, theirs.select, count);
    correct &= race("deinterleave", style, ours.deinterleave, theirs.deinterleave, count);
    correct &= race("AdamW", style, ours.adamw, theirs.adamw, count);
  }
  return correct;
}

}  // namespace
}  // namespace bench

int main() {
  using namespace bench;
  std::println("| kernel | form | floats | reg, ns a float | Highway | ratio |");
  std::println("| --- | --- | --- | --- | --- | --- |");
  const bool correct = race_all("pointers, each_register", pointer_split, highway_split) &&
                       race_all("tensors, each_register", tensor_split, highway_split) &&
                       race_all("tensors, update_mask", tensor_masked, highway_masked);
  return correct ? 0 : 1;
}
