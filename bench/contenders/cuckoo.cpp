// libcuckoo from key to row number, sized beforehand.
#include <libcuckoo/cuckoohash_map.hh>

#include "plain_loops.h"

namespace bench {
namespace {

class CuckooMap : public DenseRows {
 public:
  static constexpr bool concurrent = true;

  CuckooMap(std::size_t dim, std::size_t rows) : DenseRows(dim, rows), map_(2 * rows) {}

  [[nodiscard]] std::size_t find(std::int64_t key, std::size_t) const {
    std::uint32_t row = 0;
    return map_.find(key, row) ? row : no_slot;
  }

  // A table is filled by one batch, so the key's position serves as its row, with no shared
  // counter.
  std::size_t add(std::int64_t key, std::size_t position, bool& is_new) {
    is_new = map_.insert(key, static_cast<std::uint32_t>(position));
    return is_new ? position : find(key, position);
  }

 private:
  libcuckoo::cuckoohash_map<std::int64_t, std::uint32_t> map_;
};

}  // namespace

BENCH_EXPORT Contender* make_cuckoo(std::size_t dim, std::size_t rows) {
  return new PlainLoops<CuckooMap>(dim, rows);
}

}  // namespace bench
