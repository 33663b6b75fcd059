// Both forms of fill, under a mask pattern, at Ascend's width.
#include <keyrow/reg.h>

#include <cstdio>
#include <vector>

using namespace keyrow::reg::ascend;

int main() {
  std::vector<half> values(reg_tensor<half>::lanes);
  const auto out = make_tensor(values.data(), make_layout(make_shape(values.size())));

  out.store(make_coord(0), fill(half(1.5F)));
  // Lane 0 of 7, 8, 9 and so on goes to every third lane. The store leaves the others alone.
  out.store(make_coord(0), fill(iota(half(7)), make_mask<mask_pattern::every3, half>()));

  for (std::size_t i = 0; i < values.size(); ++i) {
    if (static_cast<float>(values[i]) != (i % 3 == 0 ? 7 : 1.5F)) return 1;
  }
  std::puts("fill: correct");
}
