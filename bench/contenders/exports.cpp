// The C functions that bench/native.py loads. Each takes several batches of keys, so that a small
// one's time is not Python's.
#include "contender.h"

using bench::Contender;
using bench::Keys;

namespace {

void each_batch(const std::int64_t* keys, std::size_t batches, std::size_t count, const auto& run) {
  for (std::size_t batch = 0; batch < batches; ++batch) run(Keys{keys + (batch * count), count});
}

}  // namespace

BENCH_EXPORT void destroy(Contender* table) { delete table; }

BENCH_EXPORT void assign(Contender* table, const std::int64_t* keys, std::size_t count,
                         const float* values, std::size_t batches) {
  each_batch(keys, batches, count, [=](Keys batch) { table->assign(batch, values); });
}

BENCH_EXPORT void lookup(Contender* table, const std::int64_t* keys, std::size_t count, float* out,
                         std::size_t batches) {
  each_batch(keys, batches, count, [=](Keys batch) { table->lookup(batch, out); });
}

BENCH_EXPORT void insert(Contender* table, const std::int64_t* keys, std::size_t count, float* out,
                         std::size_t batches) {
  each_batch(keys, batches, count, [=](Keys batch) { table->insert(batch, out); });
}

BENCH_EXPORT void update(Contender* table, const std::int64_t* keys, std::size_t count,
                         const float* grads, std::size_t batches) {
  each_batch(keys, batches, count, [=](Keys batch) { table->update(batch, grads); });
}

BENCH_EXPORT void pool(Contender* table, const std::int64_t* keys, std::size_t count, float* out,
                       const std::int64_t* offsets, std::size_t bags, std::size_t batches) {
  each_batch(keys, batches, count,
             [=](Keys batch) { table->pool(batch, {offsets, bags + 1}, out); });
}
