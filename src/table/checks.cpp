#include "table/checks.h"

#include <utility>

#include "runtime/error.h"

namespace keyrow {

void check_batch(const char* name, std::size_t count) {
  if (count > max_batch) {
    fail(name, " has ", count, " entries, and a call takes at most ", max_batch,
         "; split the batch");
  }
}

void check_size(const char* name, std::size_t size, std::size_t count, std::size_t width) {
  if (size != count * width) fail(name, " must have ", count, " x ", width, " values, got ", size);
}

void check_rows(const RowsView& rows, std::size_t dim) {
  const auto check_usage = [](std::size_t count, const BasicUsage<View>& usage) {
    check_batch("keys", count);
    const auto if_given = [&](const char* name, auto array) {
      if (!array.empty()) check_size(name, array.size(), count, 1);
    };
    if_given("counters", usage.counters);
    if_given("last_use", usage.last_use);
    if_given("filter_flags", usage.filter_flags);
    if_given("exported", usage.exported);
  };
  check_usage(rows.keys.size(), rows.usage);
  check_usage(rows.waiting_keys.size(), rows.waiting);
  check_size("values", rows.values.size(), rows.keys.size(), dim);
}

void check_no_padding(const TableOptions& options, std::span<const Key> keys) {
  if (options.padding_key && std::ranges::count(keys, *options.padding_key) != 0) {
    fail("keys holds the padding_key ", *options.padding_key, ", which cannot have a row");
  }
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
