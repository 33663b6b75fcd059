// Arrays to and from NumPy and PyTorch, with no copy and no link to either.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "keyrow/buffer.h"
#include "keyrow/gradient.h"

struct DLPackExchangeAPI;

namespace keyrow::python {

namespace nb = nanobind;

using Shape = std::vector<std::size_t>;

// The library that an array came from, and that results go back to.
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

 private:
  const DLPackExchangeAPI* exchange_ = nullptr;
};

// A contiguous CPU array that the caller keeps alive. _arrays.py brings users' input to this form.
class RawInput {
 public:
  RawInput(nb::handle array, nb::dlpack::dtype dtype, const char* name);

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
  Input(nb::handle array, const char* name) : RawInput(array, nb::dtype<T>(), name) {}

  [[nodiscard]] std::span<const T> span() const { return {static_cast<const T*>(data_), size_}; }
};

// A float32 tensor of `dim` columns, or nothing if its rows are not each contiguous.
std::optional<OutputGradient> as_output_gradient(nb::handle tensor, std::size_t dim);

template <class F>
auto without_gil(const F& call) {
  const nb::gil_scoped_release released;
  return call();
}

}  // namespace keyrow::python
