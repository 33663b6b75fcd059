// What NVRTC makes of row lookups for an H100.
#include <fstream>

#include "fuse/cuda/nvrtc.h"
#include "fuse/jit/cache.h"
#include "private_cache.h"

namespace keyrow::fuse {
namespace {

using Nvrtc = PrivateCache;

std::size_t occurrences(const std::string& text, const std::string& part) {
  std::size_t found = 0;
  for (auto at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++found;
  return found;
}

// For a table of this dtype and width, which starts `offset` bytes past an aligned address.
std::string source_of(Value (*after)(Value), Dtype dtype, Dim width, int offset = 0,
                      bool backward = false) {
  Graph graph;
  const Value table = input(graph, dtype, {any, width});
  output(after(take(table, {input(graph, Dtype::int64, {any, any})})));
  alignas(16) static const char unread[16]{};
  const Array inputs[] = {{unread + offset, dtype, Shape{1 << 20, width}, {}, Device{0}},
                          {unread, Dtype::int64, Shape{8192, 32}, {}, Device{0}},
                          {unread, dtype, Shape{8192, width}, {}, Device{0}}};
  return Program(backward ? gradient(graph, {0}, {0}) : graph)
      .explain(std::span(inputs).first(backward ? 3 : 2))
      .source;
}

std::string ptx_of(const std::string& source) {
  const GpuCode code = compile_for_gpu(source, KEYROW_INCLUDE_PATH, 90);
  EXPECT_EQ(
      occurrences(code.log, " 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads"),
      occurrences(source, "__global__"))
      << code.log;
  EXPECT_EQ(occurrences(code.ptx, "atom.global.add") + occurrences(code.ptx, "red.global.add"), 0);
  return code.ptx;
}

Value pooled(Value rows) { return reduce(Op::sum, rows, {1}); }
Value norms(Value rows) { return reduce(Op::sum, rows * rows, {2}); }

TEST_F(Nvrtc, RowsMoveSixteenBytesAtATime) {
  for (const Dtype dtype : {Dtype::float32, Dtype::bfloat16, Dtype::float16}) {
    const std::string ptx = ptx_of(source_of(pooled, dtype, 128));
    EXPECT_GE(occurrences(ptx, "ld.global.v4."), 4) << ptx;
    EXPECT_EQ(occurrences(ptx, "ld.global."),
              occurrences(ptx, "ld.global.v4.") + occurrences(ptx, "ld.global.u64"))
        << ptx;
    EXPECT_GE(occurrences(ptx, "st.global.wb.v4."), 1) << ptx;
    EXPECT_EQ(occurrences(ptx, "st.global."), occurrences(ptx, "st.global.wb.v4.")) << ptx;
  }
}

TEST_F(Nvrtc, ALaneGroupReducesARowByShuffles) {
  const std::string ptx = ptx_of(source_of(norms, Dtype::float32, 64));
  EXPECT_EQ(occurrences(ptx, "ld.global.v4.f32"), 2) << ptx;
  EXPECT_EQ(occurrences(ptx, "shfl.sync.bfly"), 3) << ptx;
}

TEST_F(Nvrtc, AccessesAreNoWiderThanTheirAlignment) {
  EXPECT_EQ(occurrences(ptx_of(source_of(pooled, Dtype::float32, 64, 4)), "ld.global.v"), 0);
  const std::string ptx = ptx_of(source_of(pooled, Dtype::float32, 258));
  EXPECT_EQ(occurrences(ptx, "ld.global.v4."), 0);
  EXPECT_GE(occurrences(ptx, "ld.global.v2."), 4);
}

TEST_F(Nvrtc, AGradientIsWideToo) {
  const std::string ptx = ptx_of(source_of(pooled, Dtype::float32, 64, 0, true));
  EXPECT_EQ(occurrences(ptx, "ld.global.f32") + occurrences(ptx, "st.global.f32"), 0) << ptx;
  EXPECT_GE(occurrences(ptx, "st.global.wb.v4."), 3) << ptx;
}

TEST_F(Nvrtc, TheCacheKeepsACubinForEachGpuAndMendsIt) {
  const std::string source = source_of(norms, Dtype::float32, 8);
  const auto cached = [&](int capability) {
    return cached_cubin(source, KEYROW_INCLUDE_PATH, capability);
  };
  const auto file = cached(90);
  const std::string cubin = content_of(file);
  EXPECT_TRUE(cubin.starts_with("\177ELF"));
  const auto written = std::filesystem::last_write_time(file);
  EXPECT_EQ(std::filesystem::last_write_time(cached(90)), written);
  std::ofstream(file) << cubin.substr(0, 500);
  EXPECT_EQ(content_of(cached(90)).size(), cubin.size());
  EXPECT_NE(cached(80), file);
  EXPECT_THROW(cached(12), std::runtime_error);
}

}  // namespace
}  // namespace keyrow::fuse
