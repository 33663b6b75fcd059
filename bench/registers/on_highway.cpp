#include "kernels.h"
#include "keyrow/reg/target.h"  // For the same configuration of Highway.

namespace bench {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> d;
constexpr std::size_t lanes = hn::MaxLanes(d);

// Whole vectors go by plain loads and stores in both styles, because AVX2's masked ones are slow.
HWY_INLINE auto load(const float* from, std::size_t count) {
  return HWY_LIKELY(count >= lanes) ? hn::LoadU(d, from) : hn::LoadN(d, from, count);
}

HWY_INLINE void store(hn::Vec<decltype(d)> value, float* to, std::size_t count) {
  HWY_LIKELY(count >= lanes) ? hn::StoreU(value, d, to) : hn::StoreN(value, d, to, count);
}

template <bool Split, class F>
HWY_INLINE void loop(std::size_t count, F body) {
  std::size_t at = 0;
  for (; Split && at + lanes <= count; at += lanes) body(at, lanes);
  for (; at < count; at += lanes) body(at, std::min(count - at, lanes));
}

template <bool Split>
void select_larger(Arrays arrays, std::size_t count) {
  loop<Split>(count, [=](std::size_t at, std::size_t n) KEYROW_LAMBDA {
    const auto a = load(arrays.a + at, n);
    const auto b = load(arrays.b + at, n);
    store(hn::IfThenElse(hn::Gt(a, b), a, b), arrays.c + at, n);
  });
}

template <bool Split>
void split_pairs(Arrays arrays, std::size_t count) {
  loop<Split>(count, [=](std::size_t at, std::size_t n) KEYROW_LAMBDA {
    const std::size_t first = std::min(2 * n, lanes);
    const auto low = load(arrays.a + (2 * at), first);
    const auto high = load(arrays.a + (2 * at) + first, (2 * n) - first);
    store(hn::ConcatEven(d, high, low), arrays.b + at, n);
    store(hn::ConcatOdd(d, high, low), arrays.c + at, n);
  });
}

template <bool Split>
void adamw(Arrays arrays, std::size_t count) {
  loop<Split>(count, [=](std::size_t at, std::size_t n) KEYROW_LAMBDA {
    const auto k = [](float x) KEYROW_LAMBDA { return hn::Set(d, x); };
    const auto g = load(arrays.d + at, n);
    const auto m = hn::MulAdd(g, k(0.1F), load(arrays.b + at, n) * k(0.9F));
    const auto v = hn::MulAdd(g * k(0.001F), g, load(arrays.c + at, n) * k(0.999F));
    const auto move = m / hn::MulAdd(hn::Sqrt(v), k(1.5F), k(1e-8F));
    store(hn::MulAdd(move, k(-1e-3F), load(arrays.a + at, n) * k(0.99999F)), arrays.a + at, n);
    store(m, arrays.b + at, n);
    store(v, arrays.c + at, n);
  });
}

}  // namespace

const Kernels highway_split{select_larger<true>, split_pairs<true>, adamw<true>};
const Kernels highway_masked{select_larger<false>, split_pairs<false>, adamw<false>};

}  // namespace bench
