// Splits stereo samples into their two channels.
#include <keyrow/reg.h>

#include <cstdio>
#include <numeric>
#include <vector>

using namespace keyrow::reg;

int main() {
  constexpr std::size_t frames = 333;
  std::vector<std::int16_t> samples(2 * frames);
  std::iota(samples.begin(), samples.end(), 0);  // NOLINT(modernize-use-ranges): this is C++20.
  std::vector<std::int16_t> channels(2 * frames);

  const auto in = make_tensor(samples.data(), make_layout(make_shape(2 * frames)));
  const auto out = make_tensor(channels.data(), make_layout(make_shape(2, frames)));
  each_register<std::int16_t>(frames, [&](std::size_t at, auto mask) KEYROW_LAMBDA {
    const auto pair =
        deinterleave(in.load(make_coord(2 * at)), in.load(make_coord((2 * at) + in.lanes)));
    out.store(make_coord(0, at), pair.first.with_mask(mask));
    out.store(make_coord(1, at), pair.second.with_mask(mask));
  });

  for (std::size_t i = 0; i < frames; ++i) {
    if (channels[i] != samples[2 * i] || channels[frames + i] != samples[(2 * i) + 1]) return 1;
  }
  std::puts("deinterleave: correct");
}
