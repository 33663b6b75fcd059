// Times the GPU's AdamW update at each dim, by its plan and with a thread for each element.
//
// Usage: gpu_sweep [LAST_DIM [ELEMENTS]]
#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>
#include <print>
#include <random>

#include "cuda/queue.h"
#include "keyrow/table.h"

namespace {

using namespace keyrow;

constexpr Device gpu{0};

// The median over alternating rounds of the plain kernel's time over the planned one's. The
// gradient is coalesced, so that only the update's kernel runs.
double gain(std::size_t dim, Dtype dtype, std::size_t rows) {
  std::vector<Key> keys(rows);
  std::ranges::iota(keys, 0);
  Table table(dim, {.optimizer = AdamW{}, .dtype = dtype, .state_dtype = dtype, .device = gpu});
  const auto values = cuda::Call(gpu).take<float>(rows * dim);
  Probe probe;
  table.lookup(keys, values.span(), {.probe = &probe});
  const Gradient gradient = table.backward(probe, values.span());

  const auto seconds = [&](bool plain) {
    cuda::replan() = [plain](LanePlan chosen) {
      return plain ? plain_lane_plan(chosen.dim) : chosen;
    };
    const auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < 4; ++call) table.apply(gradient);
    float last = 0;
    cuda::Call(gpu).copy(&last, values.data(), 1);  // Waits for the steps.
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  seconds(true);
  seconds(false);
  std::array<double, 5> ratios{};
  for (double& ratio : ratios) ratio = seconds(true) / seconds(false);
  std::ranges::sort(ratios);
  return ratios[ratios.size() / 2];
}

}  // namespace

int main(int argc, char** argv) {
  const std::size_t last_dim = argc > 1 ? std::stoul(argv[1]) : 1024;
  const std::size_t elements = argc > 2 ? std::stoul(argv[2]) : std::size_t{1} << 24;
  for (const Dtype dtype : {Dtype::float32, Dtype::float16}) {
    double logs = 0;
    std::print("{}, dims that lose to the plain kernel:",
               dtype == Dtype::float32 ? "float32" : "float16");
    for (std::size_t dim = 1; dim <= last_dim; ++dim) {
      const double ratio = gain(dim, dtype, elements / std::max<std::size_t>(dim, 16));
      logs += std::log(ratio);
      if (ratio < 0.98) std::print(" {} ({:.2f})", dim, ratio);
    }
    std::println("\nThe plan's gain is {:.2f}x in geometric mean",
                 std::exp(logs / static_cast<double>(last_dim)));
  }
}
