// Layouts, which map a coordinate to an offset in elements.
#pragma once

#include <array>
#include <concepts>
#include <stdexcept>

#include "keyrow/reg/target.h"

namespace keyrow::reg::inline KEYROW_TARGET::core {
namespace detail {

// `Kind` keeps a shape, a stride and a coordinate from being taken for each other.
template <class Kind, std::size_t Rank>
struct axes : std::array<std::size_t, Rank> {};

template <class Kind, std::integral... Ns>
constexpr axes<Kind, sizeof...(Ns)> make_sizes(Ns... sizes) {
  if ((std::cmp_less(sizes, 0) || ...))
    throw std::invalid_argument("a shape or stride must not be negative");
  return {{static_cast<std::size_t>(sizes)...}};
}

}  // namespace detail

template <std::size_t Rank>
using shape = detail::axes<struct shape_kind, Rank>;
template <std::size_t Rank>
using stride = detail::axes<struct stride_kind, Rank>;
template <std::size_t Rank>
using coord = detail::axes<struct coord_kind, Rank>;

constexpr auto make_shape(std::integral auto... sizes) {
  return detail::make_sizes<shape_kind>(sizes...);
}
constexpr auto make_stride(std::integral auto... steps) {
  return detail::make_sizes<stride_kind>(steps...);
}
constexpr auto make_coord(std::integral auto... at) {
  return coord<sizeof...(at)>{{static_cast<std::size_t>(at)...}};
}

template <std::size_t Rank>
struct layout {
  core::shape<Rank> shape;
  core::stride<Rank> stride;

  constexpr std::size_t operator()(const coord<Rank>& at) const {
    std::size_t offset = 0;
    for (std::size_t axis = 0; axis < Rank; ++axis) offset += at[axis] * stride[axis];
    return offset;
  }

  // The number of elements.
  [[nodiscard]] constexpr std::size_t size() const {
    std::size_t count = 1;
    for (const std::size_t length : shape) count *= length;
    return count;
  }

  // One past the last element's offset.
  [[nodiscard]] constexpr std::size_t extent() const {
    std::size_t last = 0;
    for (std::size_t axis = 0; axis < Rank; ++axis) last += (shape[axis] - 1) * stride[axis];
    return size() == 0 ? 0 : last + 1;
  }
};

template <std::size_t Rank>
constexpr layout<Rank> make_layout(const shape<Rank>& sizes, const stride<Rank>& steps) {
  return {sizes, steps};
}

// Row-major, with no gaps.
template <std::size_t Rank>
constexpr layout<Rank> make_layout(const shape<Rank>& sizes) {
  stride<Rank> steps{};
  std::size_t step = 1;
  for (std::size_t axis = Rank; axis-- > 0; step *= sizes[axis]) steps[axis] = step;
  return {sizes, steps};
}

}  // namespace keyrow::reg::inline KEYROW_TARGET::core
