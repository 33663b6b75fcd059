#include <gtest/gtest.h>

#include <functional>

#include "keyrow/fuse.h"

namespace keyrow::fuse {
namespace {

std::string refusal(const std::function<void()>& change) {
  try {
    change();
  } catch (const std::invalid_argument& error) {
    return error.what();
  }
  return "no error";
}

#define EXPECT_REFUSED(change, words)                             \
  do {                                                            \
    const std::string message = refusal([&] { change; });         \
    EXPECT_NE(message.find(words), std::string::npos) << message; \
  } while (false)

TEST(Graph, PrintsAndReadsBack) {
  Graph graph;
  const Value table = input(graph, Dtype::float16, {any, 8});
  const Value ids = input(graph, Dtype::int32, {any, any});
  output(reduce(Op::sum, take(table, {ids}) * 0.1, {1}));
  const std::string text =
      "%0 = input float16[s0, 8]\n"
      "%1 = input int32[s1, s2]\n"
      "%2 = view int32[s1, s2, 8] %1 axes(0, 1)\n"
      "%3 = gather float16[s1, s2, 8] %0 %2 axes(-1, 2)\n"
      "%4 = constant float16[s1, s2, 8] 1036831949  # 0.1\n"
      "%5 = mul float16[s1, s2, 8] %3 %4\n"
      "%6 = sum float16[s1, 1, 8] %5 axes(1)\n"
      "%7 = view float16[s1, 8] %6 axes(0, -1, 1)\n"
      "return %7\n";
  EXPECT_EQ(graph.text(), text);
  EXPECT_EQ(Graph::parse(text).text(), text);
}

TEST(Graph, PromotesAsPyTorchDoes) {
  Graph graph;
  const auto vector = [&](Dtype dtype) { return input(graph, dtype, {4}); };
  const auto single = [&](Dtype dtype) { return input(graph, dtype, {}); };
  using enum Dtype;
  EXPECT_EQ((vector(uint8) + vector(int8)).dtype(), int16);
  EXPECT_EQ((vector(float16) + vector(bfloat16)).dtype(), float32);
  EXPECT_EQ((vector(int64) + vector(float16)).dtype(), float16);
  EXPECT_EQ((vector(float16) + single(float32)).dtype(), float16);
  EXPECT_EQ((vector(int32) + single(bfloat16)).dtype(), bfloat16);
  EXPECT_EQ((vector(int32) + 1).dtype(), int32);
  EXPECT_EQ((vector(boolean) + 1).dtype(), int64);
  EXPECT_EQ((vector(int32) / 2).dtype(), float32);
  EXPECT_EQ(reduce(Op::sum, vector(int8), {0}).dtype(), int64);
}

TEST(Graph, AnErrorNamesTheNode) {
  Graph graph;
  Graph other;
  const Value x = input(graph, Dtype::float32, {3, 4});
  const Value y = input(graph, Dtype::float32, {5});
  EXPECT_REFUSED(x + y, "node %2 (add): cannot broadcast [5]");
  EXPECT_REFUSED(gather(x, 0, x), "node %2 (gather): an index must be integers");
  EXPECT_REFUSED(reduce(Op::max, x, {2}), "node %2 (max): axis 2 is not one of 2");
  EXPECT_REFUSED(reduce(Op::sum, x, {1, -1}), "node %2 (sum): its axes must be distinct");
  EXPECT_REFUSED(where(x, x, x), "node %2 (where): its condition must be bool");
  EXPECT_REFUSED(x & x, "node %2 (bitwise_and): it does not take floats");
  EXPECT_REFUSED(squeeze(x, {0}), "node %2 (view): it drops an axis");
  EXPECT_REFUSED(x * input(other, Dtype::float32, {}), "node %2 (mul): its operands are from");
  EXPECT_REFUSED(input(graph, Dtype::int8, Shape(7, 1)), "node %2 (input): its rank is above 6");
  EXPECT_REFUSED(gradient(graph, {2}, {}), "no floating-point input 2");
  EXPECT_EQ(graph.nodes().size(), 2);
}

TEST(Graph, RefusesBadText) {
  const std::string first = "%0 = input float32[s0]\n";
  EXPECT_REFUSED(Graph::parse(first + "%1 = exp float32[s0] %1"),
                 "node %1 (exp): an operand is not");
  EXPECT_REFUSED(Graph::parse(first + "%1 = view float32[s1] %0 axes(0)"), "comes from no input");
  EXPECT_REFUSED(Graph::parse(first + "%1 = gather float32[s0] %0 axes(-1)"), "too few operands");
  EXPECT_REFUSED(Graph::parse(first + "%1 = system float32[]"), "no operation \"system\"");
  EXPECT_REFUSED(Graph::parse(first + "%1 = exp float32[s0"), "cannot read this line");
  EXPECT_REFUSED(Graph::parse(first + "return %1"), "output %1 is not a node");
}

TEST(Graph, HasALimit) {
  Graph graph;
  Value x = input(graph, Dtype::float32, {});
  EXPECT_REFUSED(for (std::size_t i = 0; i < max_nodes; ++i) x = -x, "too many nodes");
  EXPECT_REFUSED(for (std::size_t i = 0; i <= max_nodes; ++i) output(x), "too many outputs");
  EXPECT_REFUSED(Array(&x, Dtype::int8, Shape{INT64_MAX, 2}), "2^63 elements");
}

// Each link needs all earlier ones, which a kernel must not compute again for it.
TEST(Program, GrowsInProportionToAChainOfReductions) {
  const auto source_size = [](int links) {
    Graph graph;
    Value x = input(graph, Dtype::float32, {any, 16});
    for (int i = 0; i < links; ++i) x = x - reduce(Op::sum, x, {1}, true);
    output(x);
    const Array inputs[] = {{&graph, Dtype::float32, Shape{8, 16}}};
    return Program(graph, Template::simd).explain(inputs).source.size();
  };
  EXPECT_LT(source_size(800), 5 * source_size(200));
}

TEST(Program, RefusesInputsThatDoNotFit) {
  Graph graph;
  const Value x = input(graph, Dtype::float32, {any, any});
  const Value picked = gather(x, 1, input(graph, Dtype::int64, {any, any}));
  output(reduce(Op::max, picked + input(graph, Dtype::float32, {any}), {1}));
  const Program program(graph);
  const auto run = [&](const Shape& index, Dim side, Dtype dtype = Dtype::int64) {
    const Array inputs[] = {{&graph, Dtype::float32, Shape{2, 3}},
                            {&graph, dtype, index},
                            {&graph, Dtype::float32, Shape{side}}};
    program(inputs);
  };
  EXPECT_REFUSED(run({2, 4}, 4, Dtype::int32),
                 "node %1 (input): it takes int64[s2, s3], got int32");
  EXPECT_REFUSED(run({2, 4}, 5), "node %2 (input): axis 0 must have size 4, got 5");
  EXPECT_REFUSED(run({3, 4}, 4), "node %3 (gather): its index is larger than its source");
  EXPECT_REFUSED(run({2, 0}, 0), "node %6 (max): axis 1 is empty");
  EXPECT_REFUSED(program({}), "takes 3 inputs, got 0");
}

}  // namespace
}  // namespace keyrow::fuse
