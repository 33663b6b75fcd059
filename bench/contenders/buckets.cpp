#include "buckets.h"

namespace bench {

BENCH_EXPORT Contender* make_buckets(std::size_t dim, std::size_t rows) {
  return new PlainLoops<BucketArray>(dim, rows);
}

}  // namespace bench
