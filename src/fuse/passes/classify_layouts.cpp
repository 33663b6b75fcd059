#include <algorithm>
#include <bit>

#include "fuse/passes/passes.h"

namespace keyrow::fuse {
namespace {

// An empty array is never read, so its strides say nothing. Nor does that of an axis of size 1.
bool is_empty(const Array& array) {
  return std::ranges::count(std::span(array.shape).first(array.rank), 0) != 0;
}

bool tells(const Array& array, std::size_t axis) {
  return array.shape[axis] > 1 && !is_empty(array);
}

bool is_aligned(const Array& array, const Layout& layout) {
  auto bits = reinterpret_cast<std::uintptr_t>(array.data);
  for (std::size_t j = 0; !layout.compact && bit(j + 1) <= layout.varies; ++j) {
    if (tells(array, j)) bits |= static_cast<std::size_t>(array.strides[j]) * size_of(array.dtype);
  }
  return bits % widest_access == 0 || is_empty(array);
}

Layout layout_of(const Array& array, Bits varies) {
  Layout layout{varies};
  std::int64_t expected = 1;
  for (std::size_t j = array.rank; j-- > 0;) {
    if (!has(varies, j)) continue;
    if (tells(array, j) && array.strides[j] != expected) {
      layout.compact = false;
      if (std::bit_floor(varies) == bit(j)) layout.unit = false;
    }
    expected *= array.shape[j];
  }
  layout.aligned = array.device.is_gpu() && is_aligned(array, layout);
  return layout;
}

Bits zero_strides(const Array& array) {
  Bits axes = 0;
  for (std::size_t j = 0; j < array.rank; ++j) {
    if (tells(array, j) && array.strides[j] == 0) axes |= bit(j);
  }
  return axes;
}

}  // namespace

void classify_layouts(Plan& plan, std::span<const Array> inputs) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const int id = plan.graph.inputs()[i];
    const Node& node = plan.graph[id];
    const Bits zero = zero_strides(inputs[i]);
    const Layout layout = layout_of(inputs[i], real_axes(node.shape) & ~zero);
    plan.buffers.push_back({id, Place::input, node.dtype, node.shape, layout});
    plan.note("input %{} is {}", id,
              !layout.compact ? "strided"
              : zero != 0     ? "zero-stride compact"
                              : "dense");
  }
}

bool fits(const Storage& buffer, const Array& array) {
  const Layout& assumed = buffer.layout;
  const Bits zero = zero_strides(array);
  for (std::size_t j = 0; j < array.rank; ++j) {
    // A kernel reads a broadcast axis ahead of its loop, so the element must be there.
    if (has(assumed.varies, j) ? has(zero, j) : array.shape[j] != 1 && !has(zero, j)) return false;
  }
  if (assumed.aligned && !is_aligned(array, assumed)) return false;
  const Layout found = layout_of(array, assumed.varies);
  return (found.compact || !assumed.compact) &&
         (found.unit == assumed.unit || is_empty(array) ||
          array.shape[std::bit_width(assumed.varies) - 1] == 1);
}

}  // namespace keyrow::fuse
