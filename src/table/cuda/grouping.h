// Brings the duplicates of a batch together, in batch order.
#pragma once

#include "runtime/cuda/call.h"
#include "table/cuda/kernels/views.h"

namespace keyrow::cuda {

// Turns `count` marks into the number of marks before each. The constructor takes all the memory.
class Ranks {
 public:
  Ranks(Call& call, std::size_t count);

  [[nodiscard]] std::uint32_t* data() const { return ranks_.data(); }
  // The marks need one more at the end, which becomes this.
  [[nodiscard]] Count total() const {
    return {.most = ranks_.size - 1, .exact = data() + ranks_.size - 1};
  }
  void sum(Call& call) const;

 private:
  Array<std::uint32_t> ranks_;
  Array<std::byte> work_;
};

// The constructor takes all the memory.
class Grouping {
 public:
  // For `size` rows below `end`.
  Grouping(Call& call, std::size_t size, std::size_t end);

  void sort(Call& call, Row* unsorted) const;
  // After sort(). It overwrites nothing that is public.
  [[nodiscard]] const std::uint32_t* last_positions(Call& call) const;

  [[nodiscard]] Count count() const { return ranks_.total(); }

  // Group i is the row rows[i], at the positions order[starts[i]] up to order[starts[i + 1]]. Rows
  // ascend, and those that belong to no key are left out.
  Array<Row> rows;
  Array<std::uint32_t> starts;
  Array<std::uint32_t> order;

 private:
  int bits_;
  Array<std::uint32_t> positions_;
  Array<Row> sorted_;
  Array<std::byte> work_;
  Ranks ranks_;
};

}  // namespace keyrow::cuda
