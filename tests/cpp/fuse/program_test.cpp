// Runs on each instruction set. The Python tests cover the operations, on the best one.
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <random>

#include "private_cache.h"

namespace keyrow::fuse {
namespace {

using Kernels = PrivateCache;

// out[b] = the sum over bag b of tanh(T[id]), with its gradient for T.
Graph pooling(Dim width) {
  Graph graph;
  const Value table = input(graph, Dtype::float32, {any, width});
  const Value rows = take(table, {input(graph, Dtype::int32, {any})});
  output(reduce_bags(Op::sum, elementwise(Op::tanh, {rows}), input(graph, Dtype::int64, {any})));
  return graph;
}

// The largest error of the two programs beside plain loops in double.
double error_of(const Program& forward, const Program& backward, Dim width, Dim bags) {
  constexpr Dim rows = 37;
  std::mt19937 random(width + bags);
  std::vector<float> table(rows * width);
  std::vector<float> seed(bags * width);
  for (auto* const values : {&table, &seed}) {
    for (float& value : *values) value = std::normal_distribution<float>()(random);
  }
  std::vector<std::int32_t> ids;
  std::vector<std::int64_t> offsets;
  std::vector<double> expected[] = {std::vector<double>(seed.size()),
                                    std::vector<double>(table.size())};
  for (Dim bag = 0; bag < bags; ++bag) {
    offsets.push_back(std::ssize(ids));
    for (auto left = random() % 5; left > 0; --left) {
      const Dim row = ids.emplace_back(random() % rows);
      for (Dim j = 0; j < width; ++j) {
        const double y = std::tanh(double{table[(row * width) + j]});
        expected[0][(bag * width) + j] += y;
        expected[1][(row * width) + j] += seed[(bag * width) + j] * (1 - (y * y));
      }
    }
  }

  const Array inputs[] = {{table.data(), Dtype::float32, Shape{rows, width}},
                          {ids.data(), Dtype::int32, Shape{std::ssize(ids)}},
                          {offsets.data(), Dtype::int64, Shape{bags}},
                          {seed.data(), Dtype::float32, Shape{bags, width}}};
  const Result found[] = {forward(std::span(inputs).first(3)).at(0), backward(inputs).at(0)};
  double worst = 0;
  for (int k = 0; k < 2; ++k) {
    for (std::size_t i = 0; i < expected[k].size(); ++i) {
      const double error =
          std::abs(static_cast<const float*>(found[k].data.get())[i] - expected[k][i]);
      worst = error <= worst ? worst : std::isnan(error) ? INFINITY : error;
    }
  }
  return worst;
}

// It comes first, while the cache is empty and there are no threads.
TEST_F(Kernels, EightProcessesRaceOnAnEmptyCache) {
  const Graph graph = pooling(13);
  for (int i = 0; i < 8; ++i) {
    if (fork() != 0) continue;
    _exit(error_of(Program(graph), Program(gradient(graph, {0}, {0})), 13, 9) < 1e-4 ? 0 : 1);
  }
  for (int i = 0; i < 8; ++i) {
    int status = -1;
    wait(&status);
    EXPECT_EQ(status, 0);
  }
  EXPECT_EQ(count(".so"), 2);
  EXPECT_EQ(count(".gch"), 1);
}

TEST_F(Kernels, OneServesAllSizes) {
  const Graph graph = pooling(any);
  for (const Template kind : {Template::simd, Template::staged}) {
    const int before = count(".so");
    const Program forward(graph, kind);
    const Program backward(gradient(graph, {0}, {0}), kind);
    for (const Dim width : {64, 0, 1, 3, 8, 17, 1027, 2100}) {
      for (const Dim bags : {0, 1, 300}) {
        EXPECT_LT(error_of(forward, backward, width, bags), 1e-4) << width << " " << bags;
      }
    }
    EXPECT_EQ(count(".so"), before + 2);
  }
}

TEST_F(Kernels, NarrowFloatsAndBadIndices) {
  Graph graph;
  const Value x = input(graph, Dtype::float32, {any});
  const Value picked = take(x, {input(graph, Dtype::int64, {any})}, 0, Negative::wraps);
  output(cast(picked, Dtype::float16));
  output(cast(picked, Dtype::bfloat16));
  const Program program(graph);

  const float values[] = {1.00390625F, -65520};  // A tie in bfloat16, and one in float16.
  std::vector<std::int64_t> ids(19, -2);
  ids[18] = 1;
  const Array inputs[] = {{values, Dtype::float32, Shape{2}},
                          {ids.data(), Dtype::int64, Shape{19}}};
  const auto results = program(inputs);
  const auto bits = [&](int output, int i) {
    return static_cast<std::uint16_t*>(results[output].data.get())[i];
  };
  EXPECT_EQ(bits(0, 5), 0x3C04);
  EXPECT_EQ(bits(0, 18), 0xFC00);
  EXPECT_EQ(bits(1, 5), 0x3F80);
  EXPECT_EQ(bits(1, 18), 0xC780);
  ids[7] = -3;
  EXPECT_THROW(program(inputs), std::out_of_range);
}

}  // namespace
}  // namespace keyrow::fuse
