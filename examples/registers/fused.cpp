// One pass that reads bfloat16, applies a scaled SiLU, writes 8-bit floats and sums the results.
#include <keyrow/reg.h>

#include <cmath>
#include <cstdio>
#include <vector>

using namespace keyrow::reg;

int main() {
  constexpr std::size_t count = 777;
  std::vector<bfloat16> input(count);
  for (std::size_t i = 0; i < count; ++i) input[i] = bfloat16((static_cast<float>(i) / 50) - 5);
  std::vector<fp8_e4m3fn_t> output(count);

  const auto x = make_tensor(input.data(), make_layout(make_shape(count)));
  const auto y = make_tensor(output.data(), make_layout(make_shape(count)));
  auto total = fill(0.0F);
  each_register<float>(count, [&](std::size_t at, auto mask) KEYROW_LAMBDA {
    const auto value =
        cast<float>(x.load<reg_tensor<float>::lanes>(make_coord(at))).with_mask(mask);
    const auto silu = 64 * value / (1 + exp(-value));
    y.store(make_coord(at), saturate_cast<fp8_e4m3fn_t>(silu));
    total = total + silu;  // Masked-off lanes of silu are zero.
  });

  double expected_total = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const double value = static_cast<float>(input[i]);
    const double silu = 64 * value / (1 + std::exp(-value));
    expected_total += silu;
    const double stored = static_cast<float>(output[i]);
    if (std::abs(stored - std::min(silu, 448.0)) > std::abs(silu) / 16) return 1;
  }
  if (std::abs((first_lane(reduce_sum(total)) / expected_total) - 1) > 1e-5) return 1;
  std::puts("fused: correct");
}
