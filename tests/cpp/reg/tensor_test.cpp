// Layouts, tiles and copy, written as a ported kernel would be.
#include <gtest/gtest.h>

#include <numeric>
#include <vector>

#include "keyrow/reg.h"

namespace {

using namespace keyrow::reg::ascend;

std::vector<float> counting(std::size_t count, float first = 0) {
  std::vector<float> values(count);
  std::ranges::generate(values, [&] { return first++; });
  return values;
}

TEST(Layout, MapsCoordinatesToOffsets) {
  constexpr auto dense = make_layout(make_shape(2, 3, 4));
  EXPECT_EQ(dense(make_coord(1, 2, 3)), 23);
  constexpr auto gaps = make_layout(make_shape(3, 2), make_stride(10, 0));
  EXPECT_EQ(gaps(make_coord(2, 1)), 20);
  EXPECT_EQ(gaps.size(), 6);
  EXPECT_EQ(gaps.extent(), 21);
  EXPECT_EQ(make_layout(make_shape(3, 0), make_stride(10, 1)).extent(), 0);
  EXPECT_THROW(make_shape(2, -1), std::invalid_argument);
}

TEST(Copy, MovesATileBetweenLayouts) {
  const auto source = counting(20);
  const auto matrix = make_tensor(source.data(), make_layout(make_shape(4, 5)));
  const auto tile = matrix.slice(make_coord(2, 2), make_shape(8, 3));
  std::vector<float> out(6);
  copy(make_tensor(out.data(), make_layout(make_shape(2, 3))), tile);
  EXPECT_EQ(out, (std::vector<float>{12, 13, 14, 17, 18, 19}));
  copy(make_tensor(out.data(), make_layout(make_shape(2, 3), make_stride(1, 2))), tile);
  EXPECT_EQ(out, (std::vector<float>{12, 17, 13, 18, 14, 19}));
  EXPECT_THROW(copy(make_tensor(out.data(), make_layout(make_shape(3, 2))), tile),
               std::invalid_argument);
  EXPECT_EQ(matrix.slice(make_coord(9, 0), make_shape(1, 1)).layout().size(), 0);
}

TEST(EachRegister, CoversEachCountOnce) {
  for (std::size_t count = 0; count < 200; ++count) {
    std::vector<float> values(200);
    const auto x = make_tensor(values.data(), make_layout(make_shape(values.size())));
    each_register<float>(count, [&](std::size_t at, const reg_tensor<bool>& mask) {
      x.store(make_coord(at),
              x.load(make_coord(at)).with_mask(mask) + iota<float>() + at + fill(1.0F));
    });
    auto expected = counting(count, 1);
    expected.resize(200);
    ASSERT_EQ(values, expected);
  }
}

TEST(Deinterleave, GivesAscendsKnownAnswer) {
  const auto a = counting(256);
  const auto b = counting(256, 1000);
  std::vector<float> first(256);
  std::vector<float> second(256);
  const auto flat = make_layout(make_shape(256));
  for (int at = 0; at < 256; at += 64) {
    const reg_pair<float> pair = deinterleave(make_tensor(a.data(), flat).load(make_coord(at)),
                                              make_tensor(b.data(), flat).load(make_coord(at)));
    make_tensor(first.data(), flat).store(make_coord(at), pair.first);
    make_tensor(second.data(), flat).store(make_coord(at), pair.second);
  }
  EXPECT_EQ((std::vector{first[0], first[1], first[31], first[32], first[33], first[63], first[64],
                         first[65]}),
            (std::vector<float>{0, 2, 62, 1000, 1002, 1062, 64, 66}));
  EXPECT_EQ((std::vector{second[0], second[1], second[31], second[32]}),
            (std::vector<float>{1, 3, 63, 1001}));
}

}  // namespace
