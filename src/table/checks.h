// Argument checks. Each runs before anything changes.
#pragma once

#include <cstdint>
#include <span>

#include "keyrow/table.h"

namespace keyrow {

void check_batch(const char* name, std::size_t count);

// `name` must hold `width` values for each of `count` keys or bags.
void check_size(const char* name, std::size_t size, std::size_t count, std::size_t width);

// The sizes of all arrays but the state.
void check_rows(const RowsView& rows, std::size_t dim);

void check_no_padding(const TableOptions& options, std::span<const Key> keys);

void check_pooling(const PoolOptions& options, std::size_t key_count);

// The kernels get a copy, so another thread cannot move an offset after it was checked.
Buffer<std::uint32_t> checked_offsets(std::span<const std::int64_t> offsets, std::size_t key_count);

}  // namespace keyrow
