// The floor: the same arithmetic over rows in order, with no probe.
#include "plain_loops.h"

namespace bench {
namespace {

class InOrder {
 public:
  static constexpr bool concurrent = true;

  InOrder(std::size_t dim, std::size_t rows) : dim_(dim), rows_(rows, 3 * dim) {}

  static std::size_t find(std::int64_t, std::size_t position) { return position; }
  static std::size_t add(std::int64_t, std::size_t position, bool& is_new) {
    is_new = true;
    return position;
  }

  [[nodiscard]] float* values(std::size_t slot) const { return rows_[slot]; }
  [[nodiscard]] float* m(std::size_t slot) const { return rows_[slot] + dim_; }
  [[nodiscard]] float* v(std::size_t slot) const { return rows_[slot] + (2 * dim_); }

 private:
  std::size_t dim_;
  Floats rows_;
};

}  // namespace

BENCH_EXPORT Contender* make_floor(std::size_t dim, std::size_t rows) {
  return new PlainLoops<InOrder>(dim, rows);
}

}  // namespace bench
