// Views of memory that load and store registers, and never reach past their end.
#pragma once

#include "keyrow/reg/cast.h"
#include "keyrow/reg/layout.h"

namespace keyrow::reg::inline KEYROW_TARGET::core {

// T may be const. A load gives a register of `Bytes` bytes. Past the last element, loads give zeros
// and stores do nothing.
template <class T, std::size_t Rank, std::size_t Bytes>
class basic_tensor {
 public:
  using data_type = std::remove_const_t<T>;
  static constexpr std::size_t lanes = Bytes / sizeof(T);

  constexpr basic_tensor(T* data, const core::layout<Rank>& layout)
      : data_(data), layout_(layout), extent_(layout.extent()) {}

  [[nodiscard]] constexpr T* data() const { return data_; }
  [[nodiscard]] constexpr const core::layout<Rank>& layout() const { return layout_; }

  // The tile of this shape that starts at `origin`, cut off at this tensor's edges.
  [[nodiscard]] constexpr basic_tensor slice(const coord<Rank>& origin, shape<Rank> sizes) const {
    for (std::size_t axis = 0; axis < Rank; ++axis) {
      sizes[axis] =
          std::min(sizes[axis], layout_.shape[axis] - std::min(origin[axis], layout_.shape[axis]));
    }
    return {data_ + clipped(layout_(origin)), make_layout(sizes, layout_.stride)};
  }

  // N elements that follow each other in memory. Ask for another N to match another type's lanes.
  template <std::size_t N = lanes>
  [[nodiscard]] KEYROW_INLINE basic_reg<data_type, N> load(const coord<Rank>& at) const {
    const std::size_t offset = layout_(at);
    if (offset < detail::whole_starts(extent_, N)) [[likely]]
      return core::load<N>(data_ + offset);
    return core::load<N>(data_ + clipped(offset), extent_ - clipped(offset));
  }

  template <std::size_t N = lanes>
  [[nodiscard]] KEYROW_INLINE basic_reg<data_type, N> load_broadcast(const coord<Rank>& at) const {
    return broadcast<N>(first_lane(load<1>(at)));
  }

  // The elements at these offsets, in the lanes of `mask`.
  template <integer_element I, std::size_t N>
  [[nodiscard]] KEYROW_INLINE basic_reg<data_type, N> load_gather(
      const basic_reg<I, N>& offsets, const typename basic_reg<data_type, N>::predicate_type& mask =
                                          predicate<sizeof(T), N>::all()) const {
    if (extent_ == 0) return broadcast<N>(data_type{}).with_mask(mask);
    // Read as unsigned, a negative offset is past any end too.
    const auto last = std::min<std::size_t>(extent_ - 1, std::numeric_limits<I>::max());
    const auto inside = bit_cast<hwy::MakeUnsigned<I>>(offsets).unmasked() <= last;
    const predicate<sizeof(T), N> followed(detail::resize_mask<sizeof(T)>(inside.reg) & mask.reg);
    return core::load_gather(data_, offsets, followed).with_mask(mask);
  }

  template <std::size_t N>
  KEYROW_INLINE void store(const coord<Rank>& at, const basic_reg<data_type, N>& value) const {
    const std::size_t offset = layout_(at);
    if (offset < detail::whole_starts(extent_, N)) [[likely]]
      return core::store(data_ + offset, value);
    const auto inside = lane_mask<sizeof(T), N>::lowest(extent_ - clipped(offset));
    core::store(data_ + clipped(offset),
                value.with_mask(predicate<sizeof(T), N>(value.mask & inside)));
  }

 private:
  [[nodiscard]] constexpr std::size_t clipped(std::size_t offset) const {
    return std::min(offset, extent_);
  }

  T* data_;
  core::layout<Rank> layout_;
  std::size_t extent_;
};

template <class T, std::size_t Rank, std::size_t Bytes>
KEYROW_INLINE auto load(const basic_tensor<T, Rank, Bytes>& from, const coord<Rank>& at) {
  return from.load(at);
}

template <class T, std::size_t Rank, std::size_t Bytes>
KEYROW_INLINE auto load_broadcast(const basic_tensor<T, Rank, Bytes>& from, const coord<Rank>& at) {
  return from.load_broadcast(at);
}

template <class T, std::size_t Rank, std::size_t Bytes, class... Arguments>
KEYROW_INLINE auto load_gather(const basic_tensor<T, Rank, Bytes>& from,
                               const Arguments&... arguments) {
  return from.load_gather(arguments...);
}

template <class T, std::size_t Rank, std::size_t Bytes, std::size_t N>
KEYROW_INLINE void store(const basic_tensor<T, Rank, Bytes>& to, const coord<Rank>& at,
                         const basic_reg<T, N>& value) {
  to.store(at, value);
}

namespace detail {

template <std::size_t Axis, class T, std::size_t Rank>
void copy_from_axis(T* to, const layout<Rank>& to_layout, const T* from,
                    const layout<Rank>& from_layout) {
  const std::size_t to_step = to_layout.stride[Axis];
  const std::size_t from_step = from_layout.stride[Axis];
  if (Axis + 1 == Rank && to_step == 1 && from_step == 1) {
    std::copy_n(from, to_layout.shape[Axis], to);
    return;
  }
  for (std::size_t i = 0; i < to_layout.shape[Axis]; ++i) {
    if constexpr (Axis + 1 == Rank) {
      to[i * to_step] = from[i * from_step];
    } else {
      copy_from_axis<Axis + 1>(to + (i * to_step), to_layout, from + (i * from_step), from_layout);
    }
  }
}

}  // namespace detail

// Copies between tensors of one shape and any strides, which must not overlap.
template <class T, class From, std::size_t Rank, std::size_t Bytes, std::size_t FromBytes>
  requires std::same_as<T, std::remove_const_t<From>>
void copy(const basic_tensor<T, Rank, Bytes>& to, const basic_tensor<From, Rank, FromBytes>& from) {
  if (to.layout().shape != from.layout().shape) {
    throw std::invalid_argument("copy needs a destination and a source of the same shape");
  }
  if (to.layout().size() != 0)
    detail::copy_from_axis<0>(to.data(), to.layout(), from.data(), from.layout());
}

}  // namespace keyrow::reg::inline KEYROW_TARGET::core
