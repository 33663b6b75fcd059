// What Python cannot see of a call on the emulator. Its tests cover the operations there.
#include <algorithm>
#include <numeric>
#include <random>

#include "gpu.h"
#include "private_cache.h"
#include "runtime/cuda/call.h"
#include "threads.h"

namespace keyrow::fuse {
namespace {

constexpr Device gpu{1};
constexpr Dim width = 12;

class OnGpu : public PrivateCache {
 protected:
  template <class T>
  Array upload(const std::vector<T>& values, Dtype dtype, const Shape& shape) {
    cuda::Call call(gpu);
    const auto memory = call.take_lasting<T>(values.size());
    call.copy(memory.data(), values.data(), values.size());
    owners_.push_back(memory.owner);
    return {memory.data(), dtype, shape, {}, gpu};
  }

  Array floats(Dim rows) {
    std::vector<float> values(rows * width);
    for (float& value : values) value = std::normal_distribution<float>()(random_);
    return upload(values, Dtype::float32, {rows, width});
  }

  Array ids(const std::vector<std::int64_t>& values) {
    return upload(values, Dtype::int64, {std::ssize(values)});
  }

  static std::vector<float> download(const Result& result) {
    std::vector<float> values(result.shape[0] * width);
    cuda::Call(result.device)
        .copy(values.data(), static_cast<const float*>(result.data.get()), values.size());
    return values;
  }

  static std::string error_of(const Program& program, const std::vector<Array>& inputs) {
    try {
      program(inputs);
    } catch (const std::logic_error& error) {
      const std::string text = error.what();
      return text.substr(0, text.find(", at node"));
    }
    return "none";
  }

  // T[i], pooled in ragged bags.
  static Graph pooling() {
    Graph graph;
    const Value table = input(graph, Dtype::float32, {any, width});
    const Value rows = take(table, {input(graph, Dtype::int64, {any})});
    output(reduce_bags(Op::sum, rows, input(graph, Dtype::int64, {any})));
    return graph;
  }

  std::mt19937 random_{1};  // NOLINT(bugprone-random-generator-seed): each run is to be the same.

 private:
  std::vector<std::shared_ptr<void>> owners_;
};

TEST_F(OnGpu, ASteadyCallWaitsOnceAndAllocatesNothing) {
  int stream = 0;
  const OnStream on(gpu, reinterpret_cast<Stream>(&stream));
  const Array inputs[] = {floats(9), ids({3, 3, 8, 0, 3}), ids({0, 2, 2}), floats(3)};
  const Program forward(pooling());
  const Program backward(gradient(pooling(), {0}, {0}));
  const auto step = [&] {
    return std::pair(forward(std::span(inputs).first(3)), backward(inputs));
  };
  step();
  const simt::Ledger before = simt::ledger();
  step();
  EXPECT_EQ(simt::ledger().waits, before.waits + 2);
  EXPECT_EQ(simt::ledger().allocations, before.allocations);
}

TEST_F(OnGpu, TrustedIndicesNeedNoWait) {
  Graph graph;
  const Value table = input(graph, Dtype::float32, {any, width});
  output(take(table, {input(graph, Dtype::int64, {any})}));
  const std::vector<float> row(width, 7);
  Array inputs[] = {upload(row, Dtype::float32, {1, width}), ids({0})};
  inputs[1].trusted = true;
  const std::size_t waits = simt::ledger().waits;
  const Result found = Program(graph)(inputs).at(0);
  EXPECT_EQ(simt::ledger().waits, waits);
  EXPECT_EQ(download(found), row);
}

// Runs of each length around a chunk's, which start at each kind of place in one.
TEST_F(OnGpu, AGradientCountsEachRepeatOnce) {
  const Program backward(gradient(pooling(), {0}, {0}));
  const std::vector<Dim> counts{64, 128, 1, 63, 65, 0, 62, 2, 191, 129, 700, 3, 1};
  std::vector<std::int64_t> keys;
  std::vector<float> expected;
  for (Dim row = 0; row < std::ssize(counts); ++row) {
    keys.insert(keys.end(), counts[row], row);
    expected.insert(expected.end(), width, static_cast<float>(counts[row]));
  }
  std::ranges::shuffle(keys, random_);
  const Array inputs[] = {floats(std::ssize(counts)), ids(keys), ids({0}),
                          upload(std::vector<float>(width, 1), Dtype::float32, {1, width})};
  EXPECT_EQ(download(backward(inputs).at(0)), expected);
}

TEST_F(OnGpu, TheScheduleChangesNoBitAndNoError) {
  std::vector<std::int64_t> keys(600);
  std::vector<std::int64_t> offsets(200);
  for (int i = 0; i < 600; ++i) keys[i] = i * i % 7;
  for (std::int64_t bag = 0; bag < 200; ++bag) offsets[bag] = 3 * bag;
  const Array inputs[] = {floats(7), ids(keys), ids(offsets), floats(200)};
  std::ranges::iota(keys, 1099511627776);
  const Program forward(pooling());
  const Program backward(gradient(pooling(), {0}, {0}));
  const std::vector<float> first = download(backward(inputs).at(0));
  for (int seed = 0; seed < 4; ++seed) {
    simt::seed_schedules(seed);
    EXPECT_EQ(download(backward(inputs).at(0)), first);
    EXPECT_EQ(error_of(forward, {inputs[0], ids(keys), inputs[2]}),
              "index 1099511627776 is out of range for size 7");
  }
}

TEST_F(OnGpu, AnEmptySourceIsNotRead) {
  const std::vector<Array> inputs{floats(0), ids({-2, 0}), ids({0}), floats(1)};
  const std::string expected = "index -2 is out of range for size 0";
  EXPECT_EQ(error_of(Program(pooling()), {inputs.begin(), inputs.end() - 1}), expected);
  EXPECT_EQ(error_of(Program(gradient(pooling(), {0}, {0})), inputs), expected);
}

TEST_F(OnGpu, DevicesDoNotMix) {
  const std::int64_t zero = 0;
  const Array on_cpu(&zero, Dtype::int64, Shape{1});
  EXPECT_TRUE(error_of(Program(pooling()), {floats(1), on_cpu, ids({0})})
                  .ends_with("it is on the CPU, and the first input on cuda:1"));
  EXPECT_TRUE(error_of(Program(pooling(), Template::simd), {floats(1), ids({0}), ids({0})})
                  .ends_with("the inputs are on cuda:1"));
}

}  // namespace
}  // namespace keyrow::fuse
