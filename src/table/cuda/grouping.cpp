#include "table/cuda/grouping.h"

#include <bit>

#include "table/cuda/kernels/segments.h"

namespace keyrow::cuda {

Ranks::Ranks(Call& call, std::size_t count)
    : ranks_(call.take<std::uint32_t>(count + 1)),
      work_(call.take<std::byte>(driver().exclusive_sum({}, nullptr, count + 1, call.stream()))) {}

void Ranks::sum(Call& call) const {
  driver().exclusive_sum(work_.span(), data(), ranks_.size, call.stream());
}

Grouping::Grouping(Call& call, std::size_t size, std::size_t end)
    : rows(call.take<Row>(size)),
      starts(call.take<std::uint32_t>(size + 1)),
      order(call.take<std::uint32_t>(size)),
      bits_(static_cast<int>(std::bit_width(end - 1))),
      positions_(call.take<std::uint32_t>(size)),
      sorted_(call.take<Row>(size)),
      work_(call.take<std::byte>(driver().sort({}, {}, {}, size, bits_, call.stream()))),
      ranks_(call, size) {}

void Grouping::sort(Call& call, Row* unsorted) const {
  const std::size_t size = rows.size;
  if (size != 0) {
    call.launch(size, Number{positions_.data(), size});
    driver().sort(work_.span(), {unsorted, positions_.data()}, {sorted_.data(), order.data()}, size,
                  bits_, call.stream());
  }
  const Sorted batch{sorted_.data(), size, ranks_.data(), rows.data(), starts.data()};
  call.launch(size + 1, MarkHeads{batch});
  ranks_.sum(call);
  call.launch(size + 1, ListGroups{batch});
}

const std::uint32_t* Grouping::last_positions(Call& call) const {
  call.launch(rows.size, ListLasts{order.data(), starts.data(), count(), positions_.data()});
  return positions_.data();
}

}  // namespace keyrow::cuda
