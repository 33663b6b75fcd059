// The larger of two arrays, whose length leaves a tail.
#include <keyrow/reg.h>

#include <cmath>
#include <cstdio>
#include <vector>

using namespace keyrow::reg;

int main() {
  constexpr std::uint32_t count = 1003;
  std::vector<float> first(count);
  std::vector<float> second(count);
  std::vector<float> larger(count);
  for (std::uint32_t i = 0; i < count; ++i) {
    first[i] = std::sin(static_cast<float>(i));
    second[i] = std::cos(static_cast<float>(i));
  }

  const auto flat = make_layout(make_shape(count));
  const auto x = make_tensor(first.data(), flat);
  const auto y = make_tensor(second.data(), flat);
  const auto z = make_tensor(larger.data(), flat);
  for (std::uint32_t left = count, at = 0; left > 0; at += reg_tensor<float>::lanes) {
    auto mask = update_mask<float>(left);
    auto a = x.load(make_coord(at)).with_mask(mask);
    auto b = y.load(make_coord(at)).with_mask(mask);
    z.store(make_coord(at), select(a > b, a, b));
  }

  for (std::uint32_t i = 0; i < count; ++i) {
    if (larger[i] != std::max(first[i], second[i])) return 1;
  }
  std::puts("select: correct");
}
