#include "table/checks.h"

#include <utility>

#include "runtime/error.h"

namespace keyrow {

void check_options(std::size_t dim, const TableOptions& options) {
  if (dim < 1 || dim > max_dim) fail("dim must be from 1 to ", max_dim, ", got ", dim);
  if (options.capacity > max_table_rows) {
    fail("capacity must be at most ", max_table_rows, ", got ", options.capacity);
  }
  validate(options.init);
  if (options.optimizer) validate(*options.optimizer);
}

void check_batch(const char* name, std::size_t count) {
  if (count > max_batch) {
    fail(name, " has ", count, " entries, and a call takes at most ", max_batch,
         "; split the batch");
  }
}

void check_size(const char* name, std::size_t size, std::size_t count, std::size_t width) {
  if (size != count * width) fail(name, " must have ", count, " x ", width, " values, got ", size);
}

void check_pooling(const PoolOptions& options, std::size_t key_count) {
  if (options.mode > Pooling::max) fail("mode must be sum, mean or max");
  if (!options.weights) return;
  if (options.mode != Pooling::sum) fail("weights need mode \"sum\"");
  check_size("weights", options.weights->size(), key_count, 1);
}

Buffer<std::uint32_t> checked_offsets(std::span<const std::int64_t> offsets,
                                      std::size_t key_count) {
  if (offsets.empty()) fail("offsets is empty; it needs one entry more than there are bags");
  check_batch("offsets", offsets.size() - 1);
  Buffer<std::uint32_t> copy(offsets.size());
  std::int64_t previous = 0;
  for (std::size_t i = 0; i < offsets.size(); ++i) {
    const std::int64_t offset = offsets[i];
    if (i == 0 && offset != 0) fail("offsets must start at 0, got ", offset);
    if (offset < previous) {
      fail("offsets must not decrease, but offsets[", i, "] is ", offset, " after ", previous);
    }
    if (std::cmp_greater(offset, key_count)) {
      fail("offsets[", i, "] is ", offset, ", past the ", key_count, " keys");
    }
    copy[i] = static_cast<std::uint32_t>(offset);
    previous = offset;
  }
  if (std::cmp_not_equal(previous, key_count)) {
    fail("offsets must end at the number of keys, ", key_count, ", got ", previous);
  }
  return copy;
}

}  // namespace keyrow
