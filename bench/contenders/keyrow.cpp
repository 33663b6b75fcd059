// keyrow through its C++ interface, with default options and no reserved capacity.
#include "contender.h"
#include "keyrow/table.h"

namespace bench {
namespace {

class Keyrow final : public Contender {
 public:
  explicit Keyrow(keyrow::Table table) : table_(std::move(table)) {}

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

BENCH_EXPORT Contender* make_keyrow(std::size_t dim, std::size_t) {
  return new Keyrow(keyrow::Table(dim, {.optimizer = keyrow::AdamW{}}));
}

BENCH_EXPORT Contender* load_keyrow(const char* path, std::size_t cache_rows, const char* spill) {
  if (cache_rows == 0) return new Keyrow(keyrow::Table::load(path));
  return new Keyrow(keyrow::Table::load(path, {.cache_rows = cache_rows, .spill = spill}));
}

BENCH_EXPORT Contender* open_keyrow(const char* path, const char* delta) {
  auto table = keyrow::Table::open(path);
  if (delta != nullptr) table.load_delta(delta);
  return new Keyrow(std::move(table));
}

}  // namespace bench
