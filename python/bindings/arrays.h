// Arrays to and from NumPy and PyTorch, with no copy and no link to either.
#pragma once

#include <dlpack/dlpack.h>
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "keyrow/buffer.h"
#include "keyrow/gradient.h"
#include "streams.h"

namespace keyrow::python {

namespace nb = nanobind;

using Shape = std::vector<std::size_t>;

// The library and the device that an array came from, and that results go back to.
class Kind {
 public:
  Kind() = default;  // NumPy.
  explicit Kind(nb::handle array);

  [[nodiscard]] const DLPackExchangeAPI* exchange() const { return exchange_; }

  nb::object wrap(void* data, nb::dlpack::dtype dtype, const Shape& shape,
                  std::shared_ptr<void> owner) const;

  template <class T>
  nb::object wrap(Buffer<T> buffer, const Shape& shape) const {
    T* const data = buffer.data();
    return wrap(data, nb::dtype<T>(), shape, std::make_shared<Buffer<T>>(std::move(buffer)));
  }

  // Also takes over the tensor's device.
  DLTensor view(nb::handle tensor);

  Device device;

 private:
  const DLPackExchangeAPI* exchange_ = nullptr;
};

// An uninitialized tensor on a GPU. PyTorch allocates it, because its record_stream passes over
// memory that came by DLPack.
struct GpuTensor {
  GpuTensor(Device device, const Shape& shape, const char* dtype);

  nb::object tensor;
  void* data;
};

// A result, on the device of a Kind.
template <class T>
class Allocation {
 public:
  Allocation() = default;
  Allocation(const Kind& kind, Shape shape) : kind_(kind), shape_(std::move(shape)) {
    if (kind.device.is_gpu()) {
      const char* const dtype = std::is_same_v<T, float>  ? "float32"
                                : std::is_same_v<T, bool> ? "bool"
                                                          : "uint32";
      const GpuTensor made(kind.device, shape_, dtype);
      tensor_ = made.tensor;
      span = {static_cast<T*>(made.data), size_of(shape_)};
    } else {
      auto buffer = std::make_shared<Buffer<T>>(size_of(shape_));
      span = *buffer;
      owner_ = std::move(buffer);
    }
  }

  // It gives the memory away.
  nb::object wrap() {
    if (tensor_) return std::move(tensor_);
    return kind_.wrap(span.data(), nb::dtype<T>(), shape_, std::move(owner_));
  }

  // It shares the memory of a result with one axis, from this element on.
  [[nodiscard]] nb::object wrap_part(std::size_t first, const Shape& shape) const {
    if (!tensor_) return kind_.wrap(span.data() + first, nb::dtype<T>(), shape, owner_);
    return tensor_.attr("narrow")(0, first, size_of(shape)).attr("view")(shape);
  }

  std::span<T> span;

 private:
  static std::size_t size_of(const Shape& shape) {
    return std::ranges::fold_left(shape, 1UZ, std::multiplies());
  }

  Kind kind_;
  Shape shape_;
  std::shared_ptr<void> owner_;
  nb::object tensor_;
};

// A contiguous array that the caller keeps alive, on the CPU or on the device `table`. _arrays.py
// brings users' input to this form.
class RawInput {
 public:
  RawInput(nb::handle array, nb::dlpack::dtype dtype, const char* name, Device table);

  Kind kind;
  Shape shape;

 protected:
  const void* data_ = nullptr;
  std::size_t size_ = 1;

 private:
  nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu> buffer_;
};

template <class T>
class Input : public RawInput {
 public:
  Input(nb::handle array, const char* name, Device table = {})
      : RawInput(array, nb::dtype<T>(), name, table) {}

  [[nodiscard]] std::span<const T> span() const { return {static_cast<const T*>(data_), size_}; }
};

// The number of axes of a contiguous tensor of this dtype. Nothing for any other object.
std::optional<int> axes_if_ready(nb::handle tensor, nb::dlpack::dtype dtype);

// A float32 tensor of this shape, or nothing if its rows are not contiguous and evenly spaced.
std::optional<OutputGradient> as_output_gradient(nb::handle tensor, const Shape& shape,
                                                 Device table);

}  // namespace keyrow::python
