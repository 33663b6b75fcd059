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

// Like Highway's, these accesses trust the mask.
struct Pointer {
  Pointer(float* start, std::size_t) : data(start) {}
  KEYROW_INLINE auto get(std::size_t at, const mask_for<float>& mask) const {
    return load(data + at, mask);
  }
  KEYROW_INLINE void put(std::size_t at, const reg_tensor<float>& value) const {
    store(data + at, value);
  }

  float* data;
};

// These also check each access against the array's end.
struct Tensor {
  Tensor(float* start, std::size_t count)
      : view(make_tensor(start, make_layout(make_shape(count)))) {}
  KEYROW_INLINE auto get(std::size_t at, const mask_for<float>& mask) const {
    return view.load(make_coord(at)).with_mask(mask);
  }
  KEYROW_INLINE void put(std::size_t at, const reg_tensor<float>& value) const {
    view.store(make_coord(at), value);
  }

  basic_tensor<float, 1, vector_bytes> view;
};

template <class Array, bool Split>
void select_larger(Arrays arrays, std::size_t count) {
  const Array x(arrays.a, count);
  const Array y(arrays.b, count);
  const Array z(arrays.c, count);
  loop<Split>(count, [&](std::size_t at, auto mask) KEYROW_LAMBDA {
    const auto a = x.get(at, mask);
    const auto b = y.get(at, mask);
    z.put(at, select(a > b, a, b));
  });
}

template <class Array, bool Split>
void split_pairs(Arrays arrays, std::size_t count) {
  const Array in(arrays.a, 2 * count);
  const Array even(arrays.b, count);
  const Array odd(arrays.c, count);
  loop<Split>(count, [&](std::size_t at, auto mask) KEYROW_LAMBDA {
    std::size_t left = 2 * count_true(mask);
    const auto low = in.get(2 * at, update_mask<float>(left));
    const auto pair = deinterleave(low, in.get((2 * at) + lanes, update_mask<float>(left)));
    even.put(at, pair.first.with_mask(mask));
    odd.put(at, pair.second.with_mask(mask));
  });
}

template <class Array, bool Split>
void adamw(Arrays arrays, std::size_t count) {
  const Array ws(arrays.a, count);
  const Array ms(arrays.b, count);
  const Array vs(arrays.c, count);
  const Array gs(arrays.d, count);
  loop<Split>(count, [&](std::size_t at, auto mask) KEYROW_LAMBDA {
    const auto g = gs.get(at, mask);
    const auto m = fma(g, 0.1F, ms.get(at, mask) * 0.9F);
    const auto v = fma(g * 0.001F, g, vs.get(at, mask) * 0.999F);
    const auto move = m / fma(sqrt(v), 1.5F, 1e-8F);
    ws.put(at, fma(move, -1e-3F, ws.get(at, mask) * 0.99999F));
    ms.put(at, m);
    vs.put(at, v);
  });
}

template <class Array, bool Split>
constexpr Kernels kernels{select_larger<Array, Split>, split_pairs<Array, Split>,
                          adamw<Array, Split>};

}  // namespace

const Kernels pointer_split = kernels<Pointer, true>;
const Kernels tensor_split = kernels<Tensor, true>;
const Kernels tensor_masked = kernels<Tensor, false>;

}  // namespace bench
