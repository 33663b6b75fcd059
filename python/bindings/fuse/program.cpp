#include "keyrow/fuse/program.h"

#include <dlpack/dlpack.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <bit>

#include "../arrays.h"
#include "../settings.h"
#include "fuse.h"
#include "keyrow/table.h"
#include "table/checks.h"
#include "table/codec.h"
#include "table/factored.h"
#include "table/group.h"

namespace keyrow::python {
namespace {

using namespace nb::literals;
using fuse::Array, fuse::Explanation, fuse::Program, fuse::Template;

// In the order of fuse::Dtype.
constexpr nb::dlpack::dtype dtypes[] = {
    {kDLBool, 8, 1},  {kDLUInt, 8, 1}, {kDLInt, 8, 1},    {kDLInt, 16, 1},    {kDLInt, 32, 1},
    {kDLUInt, 32, 1}, {kDLInt, 64, 1}, {kDLFloat, 16, 1}, {kDLBfloat, 16, 1}, {kDLFloat, 32, 1},
};
constexpr const char* torch_dtypes[] = {"bool",   "uint8", "int8",    "int16",    "int32",
                                        "uint32", "int64", "float16", "bfloat16", "float32"};

Array to_array(nb::handle object) {
  Kind kind(object);
  if (kind.exchange() == nullptr) throw nb::type_error("a fused kernel takes tensors");
  const DLTensor tensor = kind.view(object);
  const auto* const dtype =
      std::ranges::find(dtypes, std::bit_cast<nb::dlpack::dtype>(tensor.dtype));
  if (dtype == std::end(dtypes)) {
    throw nb::type_error("a fused kernel takes tensors of up to float32 or int64");
  }
  const auto rank = static_cast<std::size_t>(tensor.ndim);
  return {static_cast<const char*>(tensor.data) + tensor.byte_offset,
          static_cast<fuse::Dtype>(dtype - dtypes),
          {tensor.shape, rank},
          {tensor.strides, rank},
          kind.device};
}

std::vector<Array> to_arrays(const nb::args& tensors) {
  std::vector<Array> arrays;
  arrays.reserve(tensors.size());
  for (const nb::handle tensor : tensors) arrays.push_back(to_array(tensor));
  return arrays;
}

// Runs a program without the GIL, and then gives its results as tensors.
class Outputs {
 public:
  void compute(const Program& program, std::span<const Array> inputs) {
    if (!inputs[0].device.is_gpu()) {
      results_ = program(inputs);
      return;
    }
    program(inputs, [this](const fuse::Result& result) {
      const nb::gil_scoped_acquire held;
      const GpuTensor made(result.device, Shape(std::from_range, result.shape),
                           torch_dtypes[static_cast<int>(result.dtype)]);
      tensors_.append(made.tensor);
      return made.data;
    });
  }

  nb::list tensors(const Kind& kind) {
    for (const auto& [data, dtype, shape, device] : results_) {
      tensors_.append(kind.wrap(data.get(), dtypes[static_cast<int>(dtype)],
                                Shape(std::from_range, shape), data));
    }
    return tensors_;
  }

 private:
  std::vector<fuse::Result> results_;
  nb::list tensors_;
};

nb::list run(const Program& program, const nb::args& tensors) {
  if (tensors.empty()) throw nb::type_error("a fused kernel takes at least one tensor");
  const std::vector<Array> inputs = to_arrays(tensors);
  Outputs outputs;
  without_gil([&] { outputs.compute(program, inputs); });
  return outputs.tensors(Kind(tensors[0]));
}

// A table's rows, as a graph from over_rows takes them.
std::vector<Array> arrays_of(const RowSource& rows, std::size_t dim, Device device) {
  const auto array = [&](std::size_t offset, fuse::Dtype dtype, std::optional<std::size_t> width) {
    fuse::Shape shape{static_cast<fuse::Dim>(rows.row_count)};
    fuse::Shape strides{
        static_cast<fuse::Dim>(stride_of(rows.dtype, dim) * size_of(rows.dtype) / size_of(dtype))};
    if (width) {
      shape.push_back(static_cast<fuse::Dim>(*width));
      strides.push_back(1);
    }
    return Array(static_cast<const std::byte*>(rows.values) + offset, dtype, shape, strides,
                 device);
  };
  if (rows.dtype == Dtype::float32) return {array(0, fuse::Dtype::float32, dim)};
  if (rows.dtype == Dtype::float16) return {array(0, fuse::Dtype::float16, dim)};
  if (rows.dtype == Dtype::bfloat16) return {array(0, fuse::Dtype::bfloat16, dim)};
  return {rows.dtype == Dtype::int4 ? array(sizeof(Scaling), fuse::Dtype::int32, (dim + 7) / 8)
                                    : array(sizeof(Scaling), fuse::Dtype::uint8, dim),
          array(offsetof(Scaling, scale), fuse::Dtype::float32, std::nullopt),
          array(offsetof(Scaling, offset), fuse::Dtype::float32, std::nullopt)};
}

// The arrays of (keys, offsets, weights, starts_only), which the caller keeps alive.
class Batch {
 public:
  Batch(const Table& table, const nb::tuple& given, bool pooled)
      : keys(given[0], "keys", table.device()),
        device_(table.device()),
        dtype_(without_gil([&] { return table.options().dtype; })) {
    feature.keys = keys.span();
    feature.out = {nullptr, pooled ? keys.shape.at(0) : feature.keys.size(), table.dim()};
    if (!given[1].is_none()) {
      feature.offsets = Input<std::int64_t>(given[1], "offsets", device_).span();
      feature.starts_only = nb::cast<bool>(given[3]);
      feature.out.rows = bag_count(feature.offsets->size(), feature.starts_only);
      bags_.emplace_back(nullptr, fuse::Dtype::boolean,
                         fuse::Shape{static_cast<fuse::Dim>(feature.out.rows), 0}, fuse::Shape{},
                         device_);
      bags_.push_back(to_array(given[1]));
    }
    if (!given[2].is_none()) {
      feature.weights = Input<float>(given[2], "weights", device_).span();
      bags_.push_back(to_array(given[2]));
    }
  }

  // The inputs of a graph from over_rows. With no `source` they serve to build its kernel.
  [[nodiscard]] std::vector<Array> inputs(std::span<const Array> others,
                                          const RowSource* source = nullptr) const {
    // It is aligned as real arrays are, so it gets the same kernel.
    alignas(64) static constexpr std::uint32_t nowhere[4] = {};
    const RowSource rows = source != nullptr ? *source : RowSource{nowhere, dtype_, 0, nowhere};
    std::vector<Array> all{{rows.rows.data(),
                            fuse::Dtype::uint32,
                            fuse::Shape(std::from_range, keys.shape),
                            {},
                            device_}};
    all[0].trusted = true;
    all.append_range(others);
    all.append_range(bags_);
    all.append_range(arrays_of(rows, feature.out.stride, device_));
    return all;
  }

  Input<Key> keys;
  Feature feature;

 private:
  std::vector<Array> bags_;
  Device device_;
  Dtype dtype_;
};

// Runs a graph from over_rows on a table's rows where they lie.
nb::list read(const Program& program, Table& table, const nb::tuple& feature, nb::handle mode,
              bool insert, bool counted, Probe* probe, const nb::args& others) {
  const Device device = table.device();
  const Batch batch(table, feature, !mode.is_none());
  Query query{.table = &table,
              .features = {&batch.feature, 1},
              .insert = insert,
              .probe = probe,
              .counted = counted};
  if (!mode.is_none()) query.mode = to_pooling(mode);
  Kind kind = batch.keys.kind;
  kind.device = device;
  follow_streams(device, kind.exchange());
  const std::vector<Array> given = to_arrays(others);
  Outputs outputs;
  without_gil([&] {
    // No compiler runs under the table's lock, and inputs that do not fit insert no keys.
    check_query(query, table.dim());
    program.prepare(batch.inputs(given));
    forward_in_place(query, [&](const RowSource& source) {
      outputs.compute(program, batch.inputs(given, &source));
    });
  });
  return outputs.tensors(kind);
}

Explanation explain_read(const Program& program, const Table& table, const nb::tuple& feature,
                         bool pooled, const nb::args& others) {
  return program.explain(Batch(table, feature, pooled).inputs(to_arrays(others)));
}

// One lookup of all these features that reads no row.
void resolve(Table& table, const nb::list& given, bool insert) {
  std::vector<Feature> features;
  for (const nb::handle feature : given)
    features.push_back(Batch(table, nb::cast<nb::tuple>(feature), false).feature);
  without_gil([&] {
    forward_in_place({.table = &table, .features = features, .insert = insert},
                     [](const RowSource&) {});
  });
}

// `arrays` are the outputs that fuse::factored adds.
Gradient factored_gradient(const Table& table, const Probe& probe, const nb::list& arrays) {
  const Device device = table.device();
  std::vector<Factors> terms;
  for (std::size_t i = 0; i < arrays.size(); i += 3) {
    const auto sources = Input<std::int32_t>(arrays[i], "sources", device).span();
    terms.push_back({{reinterpret_cast<const std::uint32_t*>(sources.data()), sources.size()},
                     Input<float>(arrays[i + 1], "weights", device).span(),
                     Input<float>(arrays[i + 2], "values", device).span()});
  }
  return without_gil([&] { return backward_factored(table, probe, terms); });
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
  module.def("check_rows_unchanged", [](const Table& table, const Probe& probe) {
    without_gil([&] { check_rows_unchanged(table, probe); });
  });
  module.def("resolve", resolve);
  module.def("factored_gradient", factored_gradient);
  nb::enum_<Template>(module, "Template")
      .value("cheapest", Template::cheapest)
      .value("simd", Template::simd)
      .value("staged", Template::staged)
      .value("simt", Template::simt);
  nb::class_<Explanation>(module, "Explanation")
      .def_ro("graph", &Explanation::graph)
      .def_ro("chosen", &Explanation::chosen)
      .def_ro("rewrites", &Explanation::rewrites)
      .def_ro("stages", &Explanation::stages)
      .def_ro("source", &Explanation::source);
  nb::class_<Program>(module, "Program")
      .def(nb::init<const fuse::Graph&, Template, std::string_view>())
      .def("__call__", run)
      .def("read", read, "table"_a, "feature"_a, "mode"_a.none(), "insert"_a, "counted"_a,
           "probe"_a.none(), "others"_a)
      .def("explain", [](const Program& program,
                         const nb::args& tensors) { return program.explain(to_arrays(tensors)); })
      .def("explain_read", explain_read);
}

}  // namespace keyrow::python
