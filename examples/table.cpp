// Trains two pooled bags towards a target, in C++ alone.
#include <keyrow/table.h>

#include <cmath>
#include <print>
#include <vector>

int main() {
  constexpr std::size_t dim = 8;
  keyrow::Table table(dim, {.optimizer = keyrow::AdamW{.lr = 0.02, .weight_decay = 0}});

  const std::vector<keyrow::Key> keys{-1, 9007199254740993, 42, -1};
  const std::vector<std::int64_t> offsets{0, 3, 4};
  std::vector<float> pooled(2 * dim);

  for (int step = 0; step < 300; ++step) {
    keyrow::Probe probe;
    table.pool(keys, offsets, pooled, {.probe = &probe});
    for (float& value : pooled) value -= 1;  // The gradient of (value - 1)^2 / 2.
    table.apply(table.backward(probe, pooled));
  }

  table.pool(keys, offsets, pooled, {.insert = false});
  std::println("{} rows, first pooled value {:.3f}", table.size(), pooled[0]);
  return std::abs(pooled[0] - 1) < 0.01F ? 0 : 1;
}
