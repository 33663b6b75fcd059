#include "arrays.h"

#include <algorithm>
#include <bit>
#include <string>
#include <utility>

#include "runtime/error.h"

namespace keyrow::python {
namespace {

[[noreturn]] void refuse(const char* name) {
  throw nb::type_error(
      (std::string(name) + " must be a contiguous array of the expected dtype").c_str());
}

// Whether the first `axes` axes could be one, whose stride is `stride`.
bool is_contiguous(const DLTensor& tensor, int axes, std::int64_t stride) {
  for (int axis = axes - 1; axis >= 0; --axis) {
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != stride) return false;
    stride *= tensor.shape[axis];
  }
  return true;
}

bool is_empty(const DLTensor& tensor) {
  return std::ranges::contains(std::span(tensor.shape, static_cast<std::size_t>(tensor.ndim)), 0);
}

bool is_ready(const DLTensor& tensor, nb::dlpack::dtype dtype) {
  return std::bit_cast<nb::dlpack::dtype>(tensor.dtype) == dtype &&
         (is_empty(tensor) || (tensor.data != nullptr && is_contiguous(tensor, tensor.ndim, 1)));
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

GpuTensor::GpuTensor(Device device, const Shape& shape, const char* dtype) {
  using namespace nb::literals;
  const auto torch = nb::module_::import_("torch");
  tensor = torch.attr("empty")(shape, "dtype"_a = torch.attr(dtype), "device"_a = device.gpu);
  data = Kind(tensor).view(tensor).data;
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

std::optional<int> axes_if_ready(nb::handle tensor, nb::dlpack::dtype dtype) {
  const DLPackExchangeAPI* const exchange = Kind(tensor).exchange();
  if (exchange == nullptr) return std::nullopt;
  DLTensor view;
  if (exchange->dltensor_from_py_object_no_sync(tensor.ptr(), &view) != 0) {
    PyErr_Clear();  // It is sparse or nested, or has no memory.
    return std::nullopt;
  }
  const bool reachable = view.device.device_type == kDLCPU || view.device.device_type == kDLCUDA;
  return reachable && is_ready(view, dtype) ? std::optional(view.ndim) : std::nullopt;
}

std::optional<OutputGradient> as_output_gradient(nb::handle tensor, const Shape& shape,
                                                 Device table) {
  Kind kind(tensor);
  if (kind.exchange() == nullptr) refuse("grads");
  const DLTensor view = kind.view(tensor);
  check_device("grads", kind.device, table);
  if (!std::ranges::equal(shape, std::span(view.shape, static_cast<std::size_t>(view.ndim)),
                          [](auto a, auto b) { return std::cmp_equal(a, b); }) ||
      std::bit_cast<nb::dlpack::dtype>(view.dtype) != nb::dtype<float>()) {
    refuse("grads");
  }
  if (is_empty(view)) return OutputGradient{.data = nullptr, .rows = 0, .stride = shape.back()};
  if (view.data == nullptr) refuse("grads");

  const int last = view.ndim - 1;
  std::size_t rows = 1;
  std::int64_t stride = view.shape[last];
  for (int axis = 0; axis < last; ++axis) {
    rows *= shape[static_cast<std::size_t>(axis)];
    if (view.shape[axis] != 1) stride = view.strides[axis];
  }
  if ((shape.back() != 1 && view.strides[last] != 1) || !is_contiguous(view, last, stride)) {
    return std::nullopt;
  }
  return OutputGradient{.data = reinterpret_cast<const float*>(static_cast<const char*>(view.data) +
                                                               view.byte_offset),
                        .rows = rows,
                        .stride = static_cast<std::size_t>(stride)};
}

RawInput::RawInput(nb::handle array, nb::dlpack::dtype dtype, const char* name, Device table)
    : kind(array) {
  bool usable = false;
  if (kind.exchange() != nullptr) {
    const DLTensor tensor = kind.view(array);
    check_device(name, kind.device, table);
    shape.assign(tensor.shape, tensor.shape + tensor.ndim);
    data_ = static_cast<const char*>(tensor.data) + tensor.byte_offset;
    usable = is_ready(tensor, dtype);
  } else if (nb::try_cast(array, buffer_, /*convert=*/false)) {
    shape.assign(buffer_.shape_ptr(), buffer_.shape_ptr() + buffer_.ndim());
    data_ = buffer_.data();
    usable = buffer_.dtype() == dtype;
  }
  if (!usable) refuse(name);
  for (const std::size_t extent : shape) size_ *= extent;
}

}  // namespace keyrow::python
