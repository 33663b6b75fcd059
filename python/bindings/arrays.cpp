#include "arrays.h"

#include <bit>
#include <string>
#include <utility>

#include "runtime/cuda/call.h"
#include "runtime/error.h"

namespace keyrow::python {
namespace {

[[noreturn]] void refuse(const char* name) {
  throw nb::type_error(
      (std::string(name) + " must be a contiguous array of the expected dtype").c_str());
}

bool is_contiguous(const DLTensor& tensor) {
  std::int64_t stride = 1;
  for (int axis = tensor.ndim - 1; axis >= 0; --axis) {
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != stride) return false;
    stride *= tensor.shape[axis];
  }
  return true;
}

void check_device(const char* name, Device array, Device table) {
  if (!array.is_gpu() || array == table) return;
  if (!table.is_gpu()) fail("{} must be on the CPU, got a tensor on cuda:{}", name, array.gpu);
  fail("{} must be on cuda:{} or the CPU, got a tensor on cuda:{}", name, table.gpu, array.gpu);
}

struct Exported {
  DLManagedTensorVersioned managed;
  std::vector<std::int64_t> shape_and_strides;
  std::shared_ptr<void> owner;
};

}  // namespace

// DLPack's C exchange API skips the Python calls of __dlpack__, which cost more than a small
// lookup.
Kind::Kind(nb::handle array) {
  static const nb::handle name = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
  const nb::object capsule = nb::getattr(array, name, nb::none());
  if (capsule.is_none()) return;
  exchange_ = static_cast<const DLPackExchangeAPI*>(
      PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  if (exchange_ == nullptr) throw nb::python_error();
  if (exchange_->header.version.major != DLPACK_MAJOR_VERSION) {
    throw nb::type_error("this tensor's library uses another major version of DLPack than keyrow");
  }
}

DLTensor Kind::view(nb::handle tensor) {
  DLTensor view;
  if (exchange_->dltensor_from_py_object_no_sync(tensor.ptr(), &view) != 0) {
    throw nb::python_error();
  }
  const auto [type, number] = view.device;
  if (type != kDLCPU && type != kDLCUDAHost && type != kDLCUDA) {
    fail("a tensor must be on the CPU or on a CUDA device");
  }
  device = {type == kDLCUDA ? number : -1};
  follow_streams(device, exchange_);
  return view;
}

std::shared_ptr<void> allocate_on_gpu(Device device, std::size_t bytes) {
  return without_gil([&] { return cuda::Call(device).take<std::byte>(bytes).owner; });
}

nb::object Kind::wrap(void* data, nb::dlpack::dtype dtype, const Shape& shape,
                      std::shared_ptr<void> owner) const {
  if (exchange_ == nullptr) {
    const nb::capsule keeper(new std::shared_ptr<void>(std::move(owner)), [](void* kept) noexcept {
      delete static_cast<std::shared_ptr<void>*>(kept);
    });
    // Given a null pointer, NumPy would not take even an empty array.
    alignas(8) static char nothing;
    return nb::ndarray<nb::numpy>(data != nullptr ? data : &nothing, shape.size(), shape.data(),
                                  keeper, nullptr, dtype)
        .cast();
  }

  follow_streams(device, exchange_);
  const std::size_t rank = shape.size();
  auto exported = std::make_unique<Exported>();
  exported->owner = std::move(owner);
  auto& numbers = exported->shape_and_strides;
  numbers.resize(2 * rank);
  std::int64_t stride = 1;
  for (std::size_t axis = rank; axis-- > 0;) {
    numbers[axis] = static_cast<std::int64_t>(shape[axis]);
    numbers[rank + axis] = stride;
    stride *= std::max<std::int64_t>(numbers[axis], 1);
  }
  exported->managed = {
      .version = {.major = DLPACK_MAJOR_VERSION, .minor = DLPACK_MINOR_VERSION},
      .manager_ctx = exported.get(),
      .deleter =
          [](DLManagedTensorVersioned* self) { delete static_cast<Exported*>(self->manager_ctx); },
      .dl_tensor = {.data = data,
                    .device = {.device_type = device.is_gpu() ? kDLCUDA : kDLCPU,
                               .device_id = std::max(device.gpu, 0)},
                    .ndim = static_cast<std::int32_t>(rank),
                    .dtype = std::bit_cast<DLDataType>(dtype),
                    .shape = numbers.data(),
                    .strides = numbers.data() + rank},
  };
  void* tensor = nullptr;
  if (exchange_->managed_tensor_to_py_object_no_sync(&exported.release()->managed, &tensor) != 0) {
    throw nb::python_error();
  }
  return nb::steal(static_cast<PyObject*>(tensor));
}

std::optional<OutputGradient> as_output_gradient(nb::handle tensor, std::size_t dim, Device table) {
  Kind kind(tensor);
  if (kind.exchange() == nullptr) refuse("grads");
  const DLTensor view = kind.view(tensor);
  check_device("grads", kind.device, table);
  if (view.ndim != 2 || std::cmp_not_equal(view.shape[1], dim) ||
      std::bit_cast<nb::dlpack::dtype>(view.dtype) != nb::dtype<float>()) {
    refuse("grads");
  }
  if (view.shape[0] != 0 && view.data == nullptr) refuse("grads");
  if (dim != 1 && view.strides[1] != 1) return std::nullopt;
  return OutputGradient{.data = reinterpret_cast<const float*>(static_cast<const char*>(view.data) +
                                                               view.byte_offset),
                        .rows = static_cast<std::size_t>(view.shape[0]),
                        .stride = static_cast<std::size_t>(view.strides[0])};
}

RawInput::RawInput(nb::handle array, nb::dlpack::dtype dtype, const char* name, Device table)
    : kind(array) {
  bool usable = false;
  if (kind.exchange() != nullptr) {
    const DLTensor tensor = kind.view(array);
    check_device(name, kind.device, table);
    shape.assign(tensor.shape, tensor.shape + tensor.ndim);
    data_ = static_cast<const char*>(tensor.data) + tensor.byte_offset;
    const bool empty = std::ranges::find(shape, 0) != shape.end();
    usable = std::bit_cast<nb::dlpack::dtype>(tensor.dtype) == dtype &&
             (empty || (tensor.data != nullptr && is_contiguous(tensor)));
  } else if (nb::try_cast(array, buffer_, /*convert=*/false)) {
    shape.assign(buffer_.shape_ptr(), buffer_.shape_ptr() + buffer_.ndim());
    data_ = buffer_.data();
    usable = buffer_.dtype() == dtype;
  }
  if (!usable) refuse(name);
  for (const std::size_t extent : shape) size_ *= extent;
}

}  // namespace keyrow::python
