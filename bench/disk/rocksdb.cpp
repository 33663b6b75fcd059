// Rows and their state in RocksDB, set up as its tuning guide advises for point lookups. As a spill
// file does, it bypasses the page cache and survives no crash.
#include <omp.h>
#include <rocksdb/db.h>
#include <rocksdb/filter_policy.h>
#include <rocksdb/table.h>

#include <boost/unordered/unordered_flat_map.hpp>
#include <cmath>
#include <cstring>
#include <ranges>

#include "trainer.h"

namespace bench {
namespace {

// Each waits for its own reads, so more of them than cores keep the disk busy.
constexpr std::size_t readers = 16;

void check(const rocksdb::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

template <class T>
rocksdb::Slice slice(const T* data, std::size_t count = 1) {
  return {reinterpret_cast<const char*>(data), count * sizeof(T)};
}

class Rocks final : public Trainer {
 public:
  Rocks(const std::string& folder, std::size_t dim, std::size_t memory) : dim_(dim) {
    rocksdb::BlockBasedTableOptions blocks;
    blocks.block_cache = rocksdb::NewLRUCache(memory / 2);
    blocks.filter_policy.reset(rocksdb::NewBloomFilterPolicy(10));
    blocks.data_block_index_type = rocksdb::BlockBasedTableOptions::kDataBlockBinaryAndHash;
    rocksdb::Options options;
    options.IncreaseParallelism(omp_get_max_threads());
    options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(blocks));
    options.create_if_missing = true;
    options.compression = rocksdb::kNoCompression;
    options.use_direct_reads = options.use_direct_io_for_flush_and_compaction = true;
    options.compaction_readahead_size = std::size_t{2} << 20;
    options.level_compaction_dynamic_level_bytes = true;
    options.write_buffer_size = memory / 4;  // It has two.
    options.memtable_prefix_bloom_size_ratio = 0.02;
    options.memtable_whole_key_filtering = true;
    rocksdb::DB* opened = nullptr;
    check(rocksdb::DB::Open(options, folder, &opened));
    db_.reset(opened);
  }

  void insert(Keys keys, std::span<const float> rows) override {
    records_.assign(keys.size() * 3 * dim_, 0);
    for (std::size_t i = 0; i < keys.size(); ++i) std::copy_n(&rows[i * dim_], dim_, record(i));
    write(keys);
  }

  void settle() override { check(db_->CompactRange({}, nullptr, nullptr)); }

  void step(Keys keys, Keys, std::span<float> out, std::span<const float> grads) override {
    std::vector<keyrow::Key> distinct;
    boost::unordered_flat_map<keyrow::Key, std::size_t> numbers(keys.size());
    for (const keyrow::Key key : keys) {
      if (numbers.emplace(key, distinct.size()).second) distinct.push_back(key);
    }
    read(distinct);
    std::vector<float> sums(distinct.size() * dim_);
    for (std::size_t i = 0; i < keys.size(); ++i) {
      const std::size_t number = numbers[keys[i]];
      std::copy_n(record(number), dim_, &out[i * dim_]);
      for (std::size_t c = 0; c < dim_; ++c) sums[(number * dim_) + c] += grads[(i * dim_) + c];
    }
    update(sums);
    write(distinct);
  }

 private:
  float* record(std::size_t number) { return &records_[number * 3 * dim_]; }

  void read(Keys keys) {
    records_.resize(keys.size() * 3 * dim_);
    std::vector<rocksdb::Slice> names;
    for (const keyrow::Key& key : keys) names.push_back(slice(&key));
    std::vector<rocksdb::Status> statuses(keys.size());
#pragma omp parallel for num_threads(readers)
    for (std::size_t reader = 0; reader < readers; ++reader) {
      const std::size_t first = keys.size() * reader / readers;
      std::vector<rocksdb::PinnableSlice> found((keys.size() * (reader + 1) / readers) - first);
      db_->MultiGet({}, db_->DefaultColumnFamily(), found.size(), names.data() + first,
                    found.data(), statuses.data() + first);
      for (std::size_t i = 0; i < found.size(); ++i)
        std::memcpy(record(first + i), found[i].data(), found[i].size());
    }
    std::ranges::for_each(statuses, check);
  }

  void update(std::span<const float> sums) {
    const keyrow::AdamW adam;
    const auto [beta1, beta2] = std::pair<float, float>(adam.beta1, adam.beta2);
    const auto decay = static_cast<float>(1 - (adam.lr * adam.weight_decay));
    const auto rate = static_cast<float>(adam.lr / (1 - std::pow(adam.beta1, ++steps_)));
    const auto scale = static_cast<float>(1 / std::sqrt(1 - std::pow(adam.beta2, steps_)));
    for (std::size_t i = 0; i < sums.size() / dim_; ++i) {
      float* const own = record(i);
      for (std::size_t c = 0; c < dim_; ++c) {
        const float g = sums[(i * dim_) + c];
        const float m = own[dim_ + c] = (beta1 * own[dim_ + c]) + ((1 - beta1) * g);
        const float v = own[(2 * dim_) + c] = (beta2 * own[(2 * dim_) + c]) + ((1 - beta2) * g * g);
        own[c] =
            (own[c] * decay) - (rate * m / ((std::sqrt(v) * scale) + static_cast<float>(adam.eps)));
      }
    }
  }

  void write(Keys keys) {
    rocksdb::WriteBatch batch(keys.size() * (32 + (3 * dim_ * sizeof(float))));
    for (std::size_t i = 0; i < keys.size(); ++i)
      check(batch.Put(slice(&keys[i]), slice(record(i), 3 * dim_)));
    rocksdb::WriteOptions options;
    options.disableWAL = true;
    check(db_->Write(options, &batch));
  }

  std::size_t dim_;
  std::unique_ptr<rocksdb::DB> db_;
  std::vector<float> records_;
  int steps_ = 0;
};

}  // namespace

std::unique_ptr<Trainer> make_rocksdb(const std::string& folder, std::size_t dim,
                                      std::size_t memory) {
  return std::make_unique<Rocks>(folder, dim, memory);
}

}  // namespace bench
