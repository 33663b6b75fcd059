#include <gtest/gtest.h>

#include "keyrow/runtime.h"

int main(int argc, char** argv) {
  constexpr int skipped = 77;
  testing::InitGoogleTest(&argc, argv);
  // SSE4 has no fused multiply-add, so its bits are not the GPU's.
  if (keyrow::gpu_names().empty() || keyrow::instruction_set() == "sse4") return skipped;
  return RUN_ALL_TESTS();
}
