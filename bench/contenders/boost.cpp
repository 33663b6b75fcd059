// boost::unordered_flat_map from key to row number, sized beforehand.
#include <boost/unordered/unordered_flat_map.hpp>

#include "plain_loops.h"

namespace bench {
namespace {

class BoostMap : public DenseRows {
 public:
  static constexpr bool concurrent = false;

  BoostMap(std::size_t dim, std::size_t rows) : DenseRows(dim, rows) { map_.reserve(rows); }

  [[nodiscard]] std::size_t find(std::int64_t key, std::size_t) const {
    const auto found = map_.find(key);
    return found != map_.end() ? found->second : no_slot;
  }

  std::size_t add(std::int64_t key, std::size_t, bool& is_new) {
    const auto [entry, added] = map_.try_emplace(key, static_cast<std::uint32_t>(map_.size()));
    is_new = added;
    return entry->second;
  }

 private:
  boost::unordered_flat_map<std::int64_t, std::uint32_t> map_;
};

}  // namespace

BENCH_EXPORT Contender* make_boost(std::size_t dim, std::size_t rows) {
  return new PlainLoops<BoostMap>(dim, rows);
}

}  // namespace bench
