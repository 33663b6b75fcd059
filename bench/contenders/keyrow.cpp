// keyrow through its C++ interface, with default options and no reserved capacity.
#include "contender.h"
#include "keyrow/table.h"

namespace bench {
namespace {

class Keyrow final : public Contender {
 public:
  explicit Keyrow(std::size_t dim) : table_(dim, {.optimizer = keyrow::AdamW{}}) {}

  void assign(Keys keys, const float* values) override {
    table_.assign(keys, {values, floats(keys.size())});
  }
  void lookup(Keys keys, float* out) override {
    table_.lookup(keys, {out, floats(keys.size())}, {.insert = false});
  }
  void insert(Keys keys, float* out) override { table_.lookup(keys, {out, floats(keys.size())}); }
  void pool(Keys keys, std::span<const std::int64_t> offsets, float* out) override {
    table_.pool(keys, offsets, {out, floats(offsets.size() - 1)}, {.insert = false});
  }
  void update(Keys keys, const float* grads) override {
    table_.apply(keys, {grads, floats(keys.size())});
  }

 private:
  [[nodiscard]] std::size_t floats(std::size_t rows) const { return rows * table_.dim(); }

  keyrow::Table table_;
};

}  // namespace

BENCH_EXPORT Contender* make_keyrow(std::size_t dim, std::size_t) { return new Keyrow(dim); }

}  // namespace bench
