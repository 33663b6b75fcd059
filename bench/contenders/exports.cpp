// The C functions that bench/native.py loads.
#include "contender.h"

using bench::Contender;

BENCH_EXPORT void destroy(Contender* table) { delete table; }

BENCH_EXPORT void assign(Contender* table, const std::int64_t* keys, std::size_t count,
                         const float* values) {
  table->assign({keys, count}, values);
}

BENCH_EXPORT void lookup(Contender* table, const std::int64_t* keys, std::size_t count,
                         float* out) {
  table->lookup({keys, count}, out);
}

BENCH_EXPORT void insert(Contender* table, const std::int64_t* keys, std::size_t count,
                         float* out) {
  table->insert({keys, count}, out);
}

BENCH_EXPORT void update(Contender* table, const std::int64_t* keys, std::size_t count,
                         const float* grads) {
  table->update({keys, count}, grads);
}

BENCH_EXPORT void pool(Contender* table, const std::int64_t* keys, std::size_t count, float* out,
                       const std::int64_t* offsets, std::size_t bags) {
  table->pool({keys, count}, {offsets, bags + 1}, out);
}

// Calls one of the functions above on each batch in turn, so that a small one's time is not
// Python's.
BENCH_EXPORT void in_batches(void (*method)(Contender*, const std::int64_t*, std::size_t, float*),
                             Contender* table, const std::int64_t* keys, std::size_t batches,
                             std::size_t count, float* rows) {
  for (std::size_t batch = 0; batch < batches; ++batch)
    method(table, keys + (batch * count), count, rows);
}
