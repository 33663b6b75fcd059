#include "keyrow/fuse/program.h"

#include <dlpack/dlpack.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <bit>

#include "../arrays.h"
#include "fuse.h"

namespace keyrow::python {
namespace {

using fuse::Array, fuse::Explanation, fuse::Program, fuse::Template;

// In the order of fuse::Dtype.
constexpr nb::dlpack::dtype dtypes[] = {
    {kDLBool, 8, 1},  {kDLUInt, 8, 1}, {kDLInt, 8, 1},    {kDLInt, 16, 1},    {kDLInt, 32, 1},
    {kDLUInt, 32, 1}, {kDLInt, 64, 1}, {kDLFloat, 16, 1}, {kDLBfloat, 16, 1}, {kDLFloat, 32, 1},
};

Array to_array(nb::handle object) {
  const DLPackExchangeAPI* const exchange = Kind(object).exchange();
  if (exchange == nullptr) throw nb::type_error("a fused kernel takes tensors");
  DLTensor tensor;
  if (exchange->dltensor_from_py_object_no_sync(object.ptr(), &tensor) != 0) throw nb::python_error();
  const auto* const dtype = std::ranges::find(dtypes, std::bit_cast<nb::dlpack::dtype>(tensor.dtype));
  if (tensor.device.device_type != kDLCPU || dtype == std::end(dtypes)) {
    throw nb::type_error("a fused kernel takes CPU tensors of up to float32 or int64");
  }
  const auto rank = static_cast<std::size_t>(tensor.ndim);
  return {static_cast<const char*>(tensor.data) + tensor.byte_offset,
          static_cast<fuse::Dtype>(dtype - dtypes), {tensor.shape, rank}, {tensor.strides, rank}};
}

std::vector<Array> to_arrays(const nb::args& tensors) {
  std::vector<Array> arrays;
  arrays.reserve(tensors.size());
  for (const nb::handle tensor : tensors) arrays.push_back(to_array(tensor));
  return arrays;
}

nb::list run(const Program& program, const nb::args& tensors) {
  if (tensors.size() == 0) throw nb::type_error("a fused kernel takes at least one tensor");
  const std::vector<Array> inputs = to_arrays(tensors);
  const Kind kind(tensors[0]);
  nb::list outputs;
  for (const fuse::Result& result : without_gil([&] { return program(inputs); })) {
    outputs.append(kind.wrap(result.data.get(), dtypes[static_cast<int>(result.dtype)],
                             Shape(result.shape.begin(), result.shape.end()), result.data));
  }
  return outputs;
}

}  // namespace

void bind_program(nb::module_& module) {
  nb::register_exception_translator([](const std::exception_ptr& error, void*) {
    try {
      std::rethrow_exception(error);
    } catch (const fuse::DivisionByZero& zero) {
      PyErr_SetString(PyExc_ZeroDivisionError, zero.what());
    }
  });
  module.def("cache_folder", fuse::cache_folder);
  nb::enum_<Template>(module, "Template")
      .value("cheapest", Template::cheapest)
      .value("simd", Template::simd)
      .value("staged", Template::staged);
  nb::class_<Explanation>(module, "Explanation")
      .def_ro("graph", &Explanation::graph)
      .def_ro("chosen", &Explanation::chosen)
      .def_ro("rewrites", &Explanation::rewrites)
      .def_ro("stages", &Explanation::stages)
      .def_ro("source", &Explanation::source);
  nb::class_<Program>(module, "Program")
      .def(nb::init<const fuse::Graph&, Template, std::string_view>())
      .def("__call__", run)
      .def("explain", [](const Program& program, const nb::args& tensors) {
        return program.explain(to_arrays(tensors));
      });
}

}  // namespace keyrow::python
