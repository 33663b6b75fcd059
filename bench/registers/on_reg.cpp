#include "kernels.h"
#include "keyrow/reg.h"

namespace bench {
namespace {

using namespace keyrow::reg;

constexpr std::size_t lanes = reg_tensor<float>::lanes;

template <bool Split, class F>
KEYROW_INLINE void loop(std::size_t count, F body) {
  if constexpr (Split) {
    each_register<float>(count, body);
  } else {
    for (std::size_t left = count, at = 0; left > 0; at += lanes)
      body(at, update_mask<float>(left));
  }
}

KEYROW_INLINE auto flat(float* data, std::size_t count) {
  return make_tensor(data, make_layout(make_shape(count)));
}

template <bool Split>
void select_larger(Arrays arrays, std::size_t count) {
  const auto x = flat(arrays.a, count);
  const auto y = flat(arrays.b, count);
  const auto z = flat(arrays.c, count);
  loop<Split>(count, [&](std::size_t at, auto mask) KEYROW_LAMBDA {
    const auto a = x.load(make_coord(at)).with_mask(mask);
    const auto b = y.load(make_coord(at)).with_mask(mask);
    z.store(make_coord(at), select(a > b, a, b));
  });
}

template <bool Split>
void split_pairs(Arrays arrays, std::size_t count) {
  const auto in = flat(arrays.a, 2 * count);
  const auto even = flat(arrays.b, count);
  const auto odd = flat(arrays.c, count);
  loop<Split>(count, [&](std::size_t at, auto mask) KEYROW_LAMBDA {
    const auto pair =
        deinterleave(in.load(make_coord(2 * at)), in.load(make_coord((2 * at) + lanes)));
    even.store(make_coord(at), pair.first.with_mask(mask));
    odd.store(make_coord(at), pair.second.with_mask(mask));
  });
}

template <bool Split>
void adamw(Arrays arrays, std::size_t count) {
  const auto ws = flat(arrays.a, count);
  const auto ms = flat(arrays.b, count);
  const auto vs = flat(arrays.c, count);
  const auto gs = flat(arrays.d, count);
  loop<Split>(count, [&](std::size_t i, auto mask) KEYROW_LAMBDA {
    const auto at = make_coord(i);
    const auto g = gs.load(at).with_mask(mask);
    const auto m = fma(g, 0.1F, ms.load(at) * 0.9F);
    const auto v = fma(g * 0.001F, g, vs.load(at) * 0.999F);
    const auto w = fma(m / fma(sqrt(v), 1.5F, 1e-8F), -1e-3F, ws.load(at) * 0.99999F);
    ws.store(at, w);
    ms.store(at, m);
    vs.store(at, v);
  });
}

}  // namespace

const Kernels reg_split{select_larger<true>, split_pairs<true>, adamw<true>};
const Kernels reg_masked{select_larger<false>, split_pairs<false>, adamw<false>};

}  // namespace bench
