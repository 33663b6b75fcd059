// The operations that move bits, on each element type.
#include <sys/mman.h>
#include <unistd.h>

#include <span>

#include "harness.h"

namespace test {
namespace {

template <class R>
class Moves : public testing::Test {};
TYPED_TEST_SUITE(Moves, AllRegisters);

template <class R>
void expect_bits(const char* name, const R& result, const Flags& mask,
                 const std::function<typename R::data_type(std::size_t)>& lane) {
  ASSERT_TRUE(flags_of(result.mask) == mask) << name << " has the wrong mask";
  const auto lanes = lanes_of(result);
  for (std::size_t i = 0; i < R::lanes; ++i)
    ASSERT_EQ(bits_of(lanes[i]), bits_of(lane(i))) << name << ", lane " << i;
}

TYPED_TEST(Moves, SelectFillAndShuffles) {
  using T = typename TypeParam::data_type;
  using P = typename TypeParam::predicate_type;
  using Index = basic_reg<hwy::SignedFromSize<sizeof(T)>, TypeParam::lanes>;
  constexpr std::size_t n = TypeParam::lanes;
  const Flags full(n, true);
  for (const Case<TypeParam>& in : cases<TypeParam>()) {
    const P m(in.a.mask);
    expect_bits("select", select(m, in.b, in.c), flags_of(in.b.mask),
                [&](std::size_t i) { return in.active[i] ? in.y[i] : in.z[i]; });
    expect_bits("fill", fill(in.b, m), in.active,
                [&](std::size_t i) { return in.active[i] ? in.y[0] : T{}; });

    expect_bits("load", load(in.y.data(), m), in.active,
                [&](std::size_t i) { return in.active[i] ? in.y[i] : T{}; });

    const auto joined = [&](std::size_t i) { return i < n ? in.x[i] : in.y[i - n]; };
    const auto [even, odd] = deinterleave(in.a, in.b);
    expect_bits("even", even, full, [&](std::size_t i) { return joined(2 * i); });
    expect_bits("odd", odd, full, [&](std::size_t i) { return joined((2 * i) + 1); });
    const auto [low, high] = interleave(in.a, in.b);
    expect_bits("low", low, full, [&](std::size_t i) { return joined((i / 2) + (i % 2 * n)); });
    expect_bits("high", high, full,
                [&](std::size_t i) { return joined(((n + i) / 2) + (i % 2 * n)); });

    const auto index = random_reg<Index>();
    const auto at = lanes_of(index);
    expect_bits("gather", gather(in.a, index), full,
                [&](std::size_t i) { return in.x[bits_of(at[i]) % n]; });

    std::vector<T> packed;
    for (std::size_t i = 0; i < n; ++i) {
      if (in.active[i]) packed.push_back(in.x[i]);
    }
    packed.resize(n);
    expect_bits("compress", compress(in.a), in.active, [&](std::size_t i) { return packed[i]; });
  }
}

TYPED_TEST(Moves, ScalarFillAndIota) {
  using T = typename TypeParam::data_type;
  constexpr std::size_t bytes = sizeof(T) * TypeParam::lanes;
  const auto check = [](auto filled, const TypeParam& counted) {
    for (const Case<TypeParam>& in : cases<TypeParam>()) {
      expect_bits("fill", filled(in.y[0], typename TypeParam::predicate_type(in.a.mask)), in.active,
                  [&](std::size_t i) { return in.active[i] ? in.y[0] : T{}; });
    }
    expect_default_rule(
        counted, Flags(TypeParam::lanes, true),
        [](std::size_t i, Exact x) {
          if constexpr (minifloat_element<T>) {
            return x == format<T>().round(static_cast<float>(i + 2));
          } else {
            return x == static_cast<T>(i + 2);
          }
        },
        "iota");
  };
  if constexpr (bytes == ascend::asc_get_vf_len()) {
    check([](T x, const auto& m) { return ascend::fill(x, m); }, ascend::iota(T(2)));
  } else if constexpr (bytes == asc_get_vf_len()) {
    check([](T x, const auto& m) { return fill(x, m); }, iota(T(2)));
  }
}

// The end of a page that is followed by one that faults.
template <class T>
T* guarded_end() {
  static const auto page = static_cast<std::size_t>(getpagesize());
  static auto* const pages = static_cast<char*>(
      mmap(nullptr, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  EXPECT_EQ(mprotect(pages + page, page, PROT_NONE), 0);
  return reinterpret_cast<T*>(pages + page);
}

TYPED_TEST(Moves, TensorsStopAtAGuardPageForEachTail) {
  using T = typename TypeParam::data_type;
  constexpr std::size_t n = TypeParam::lanes;
  const Flags full(n, true);
  T* const end = guarded_end<T>();
  for (std::size_t tail = 0; tail <= n && !this->HasFailure(); ++tail) {
    const auto before = random_lanes<T>(1 + tail);
    T* const data = end - before.size();
    const basic_tensor<T, 1, n * sizeof(T)> tensor(data, make_layout(make_shape(before.size())));
    const auto element = [&](std::size_t i) { return i < before.size() ? before[i] : T{}; };
    std::ranges::copy(before, data);
    for (const int at : {1, -1, 5000}) {
      const auto start = at == 1 ? std::size_t{1} : before.size();
      expect_bits("load", load(tensor, make_coord(at)), full,
                  [&](std::size_t i) { return element(start + i); });
      expect_bits("load_broadcast", load_broadcast(tensor, make_coord(at)), full,
                  [&](std::size_t) { return element(start); });
    }

    const auto only_tail = TypeParam::predicate_type::lowest(tail);
    expect_bits("masked load", load(data + 1, only_tail), flags_of(only_tail.reg),
                [&](std::size_t i) { return element(1 + i); });

    const auto offsets = (random_reg<basic_reg<std::int32_t, n>>() & ((2 * n) - 1)) - 1;
    const auto at = lanes_of(offsets);
    for (const Case<TypeParam>& in : std::span(cases<TypeParam>()).subspan(13, 5)) {
      std::ranges::copy(before, data);
      expect_bits("load_gather",
                  load_gather(tensor, offsets, typename TypeParam::predicate_type(in.a.mask)),
                  in.active, [&](std::size_t i) { return in.active[i] ? element(at[i]) : T{}; });
      store(tensor, make_coord(1), in.a);
      for (std::size_t i = 0; i <= tail; ++i) {
        ASSERT_EQ(bits_of(data[i]), bits_of(i > 0 && in.active[i - 1] ? in.x[i - 1] : before[i]))
            << "tail " << tail;
      }
    }
  }
}

}  // namespace
}  // namespace test
