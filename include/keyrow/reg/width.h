// The names that depend on the register width. reg.h includes this file once for each width, in a
// namespace that defines `vector_bytes`, so it has no include guard.

using namespace core;

template <class T>
using reg_tensor = basic_reg<T, vector_bytes / sizeof(T)>;

template <class T>
using reg_pair = basic_pair<T, vector_bytes / sizeof(T)>;

// The predicate for lanes of T. It converts to and from reg_tensor<bool>, and never costs more.
template <class T>
using mask_for = typename reg_tensor<T>::predicate_type;

// The width in bytes.
constexpr std::uint32_t asc_get_vf_len() { return vector_bytes; }

template <class T>
KEYROW_INLINE mask_for<T> all_mask() {
  return mask_for<T>::all();
}

template <class T>
KEYROW_INLINE mask_for<T> none_mask() {
  return mask_for<T>::lowest(0);
}

template <mask_pattern P, class T>
KEYROW_INLINE mask_for<T> make_mask() {
  return core::detail::pattern<P>(mask_for<T>());
}

// Turns on the lowest min(left, lanes) lanes, and takes that many from `left`.
template <class T, std::unsigned_integral Count>
KEYROW_INLINE mask_for<T> update_mask(Count& left) {
  const auto mask = mask_for<T>::lowest(left);
  left -= static_cast<Count>(mask.reg.prefix);
  return mask;
}

// Calls body(at, mask) for each register of `count` elements. Unlike a loop over update_mask, it
// has a copy of the body for whole registers, from which the compiler drops all masking.
template <class T, class F>
KEYROW_INLINE void each_register(std::size_t count, F body) {
  constexpr std::size_t lanes = reg_tensor<T>::lanes;
  std::size_t at = 0;
  for (; at < core::detail::whole_starts(count, lanes); at += lanes) body(at, all_mask<T>());
  if (at < count) body(at, mask_for<T>::lowest(count - at));
}

template <class T>
  requires(!std::is_class_v<T> || minifloat_element<T>)
KEYROW_INLINE reg_tensor<T> fill(T value, const mask_for<T>& mask = all_mask<T>()) {
  return broadcast<reg_tensor<T>::lanes>(value).under(mask.reg);
}

// Or the overload above would hide the one for registers from a qualified call.
using core::fill;

template <class T>
KEYROW_INLINE reg_tensor<T> iota(T start = static_cast<T>(0)) {
  return sequence<reg_tensor<T>::lanes>(start);
}

template <class T, std::size_t Rank>
constexpr basic_tensor<T, Rank, vector_bytes> make_tensor(T* data,
                                                          const layout<Rank>& shape_and_stride) {
  return {data, shape_and_stride};
}
