#include "runtime/cuda/kernel.h"
#include "table/cuda/kernels/segments.h"

namespace keyrow::cuda {
namespace {

KEYROW_DEVICE bool is_head(const Sorted& k, std::size_t i) {
  return i < k.count && k.sorted[i] >= first_row && (i == 0 || k.sorted[i - 1] != k.sorted[i]);
}

}  // namespace

KEYROW_DEVICE void run(const Number& k) {
  each_item(k.count, [&](std::size_t i) { k.out[i] = static_cast<std::uint32_t>(i); });
}

KEYROW_DEVICE void run(const MarkHeads& k) {
  each_item(k.count + 1, [&](std::size_t i) { k.ranks[i] = is_head(k, i); });
}

KEYROW_DEVICE void run(const ListGroups& k) {
  const std::uint32_t groups = k.ranks[k.count];
  each_item(k.count + 1, [&](std::size_t i) {
    const bool head = is_head(k, i);
    if (head || i == k.count) k.starts[k.ranks[i]] = static_cast<std::uint32_t>(i);
    if (head) k.rows[k.ranks[i]] = k.sorted[i];
    if (groups <= i && i < k.count) k.rows[i] = absent_row;
  });
}

KEYROW_DEVICE void run(const Arrange& k) {
  each_item(k.count, [&](std::size_t i) { k.to[i] = k.from[k.order[i]]; });
}

KEYROW_DEVICE void run(const ListLasts& k) {
  each_item(k.count.get(), [&](std::size_t i) { k.out[i] = k.order[k.starts[i + 1] - 1]; });
}

KEYROW_DEVICE void run(const TakeOffsets& k) {
  const auto keys = static_cast<std::int64_t>(k.keys);
  const auto offset = [&](std::size_t i) {
    return i == k.bags && k.starts_only ? keys : k.offsets[i];
  };
  each_item(k.bags + 1, [&](std::size_t i) {
    const std::int64_t start = offset(i);
    if ((i == 0 ? start != 0 : start < offset(i - 1)) || (i == k.bags && start != keys)) *k.bad = 1;
    k.starts[i] = static_cast<std::uint32_t>(start);
  });
}

KEYROW_DEVICE void run(const MeasureBags& k) {
  each_item(k.bags, [&](std::size_t bag) {
    std::uint32_t length = k.starts[bag + 1] - k.starts[bag];
    if (k.rows != nullptr) {
      for (std::uint32_t i = k.starts[bag]; i < k.starts[bag + 1]; ++i)
        length -= k.rows[i] == padding_row;
    }
    k.lengths[bag] = length;
  });
}

KEYROW_DEVICE void run(const KeepWeights& k) {
  each_item(k.count,
            [&](std::size_t i) { k.out[i] = k.rows[i] == padding_row ? 0 : k.weights[i]; });
}

KEYROW_DEVICE void run(const NameBags& k) {
  each_item(k.count, [&](std::size_t i) {
    k.out[i] = static_cast<std::uint32_t>(segment_of(i, k.starts, k.bags));
  });
}

KEYROW_DEVICE void run(const AppendTerms& k) {
  each_item(k.count, [&](std::size_t i) {
    const Row row = k.from.rows[i];
    k.to.rows[i] = was_freed_since(k.infos[row], k.epoch) ? absent_row : row;
    k.to.sources[i] = k.first_source + (k.from.sources != nullptr ? k.from.sources[i]
                                                                  : static_cast<std::uint32_t>(i));
    if (k.to.weights != nullptr)
      k.to.weights[i] = k.from.weights != nullptr ? k.from.weights[i] : 1;
  });
}

KEYROW_KERNEL(Number);
KEYROW_KERNEL(MarkHeads);
KEYROW_KERNEL(ListGroups);
KEYROW_KERNEL(Arrange);
KEYROW_KERNEL(ListLasts);
KEYROW_KERNEL(TakeOffsets);
KEYROW_KERNEL(MeasureBags);
KEYROW_KERNEL(KeepWeights);
KEYROW_KERNEL(NameBags);
KEYROW_KERNEL(AppendTerms);

}  // namespace keyrow::cuda
