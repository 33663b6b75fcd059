#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "../bindings.h"
#include "fuse.h"
#include "keyrow/fuse/builder.h"
#include "table/slot.h"

namespace keyrow::python {
namespace {

namespace nb = nanobind;
using namespace fuse;
using Name = std::string_view;

Operand to_operand(nb::handle object) {
  if (nb::isinstance<Value>(object)) return nb::cast<Value>(object);
  if (nb::isinstance<nb::bool_>(object)) return nb::cast<bool>(object);
  if (nb::isinstance<nb::float_>(object)) return nb::cast<double>(object);
  std::int64_t whole = 0;
  if (!nb::try_cast(object, whole, false))
    throw nb::value_error("an operand must be a value or a number");
  return whole;
}

Negative negative(bool wraps) { return wraps ? Negative::wraps : Negative::fails; }

std::variant<fuse::Dtype, fuse::Codes> stored_as(Name dtype) {
  if (dtype == "float8") return fuse::Codes::float8;
  if (dtype == "int8") return fuse::Codes::int8;
  if (dtype == "int4") return fuse::Codes::int4;
  return dtype_named(dtype);
}

// Python code that holds a value also holds its graph.
void bind_value(nb::module_& module) {
  nb::class_<Value>(module, "Value")
      .def_prop_ro("dtype", [](Value x) { return name(x.dtype()); })
      .def_prop_ro("shape", &Value::shape)
      .def("output", output)
      .def("unsqueeze", unsqueeze)
      .def("squeeze", squeeze)
      .def("permute", permute)
      .def("expand", expand)
      .def("softmax", softmax)
      .def("log_softmax", log_softmax)
      .def("position_in", position_of)
      .def("cast", [](Value x, Name dtype) { return cast(x, dtype_named(dtype)); })
      .def("gather", [](Value x, int axis, Value index) { return gather(x, axis, index); })
      .def("take", [](Value x, const std::vector<Value>& indices, int axis,
                      bool wraps) { return take(x, indices, axis, negative(wraps)); })
      .def("index_add", index_add)
      .def("bag_numbers", bag_numbers)
      .def("reduce_segments",
           [](Value x, Name op, Value offsets, Dim bags) {
             return reduce_segments(op_named(op), x, offsets, bags);
           })
      .def("reduce",
           [](Value x, Name op, const Axes& axes, bool keep) {
             return op == "mean" ? mean(x, axes, keep) : reduce(op_named(op), x, axes, keep);
           })
      .def("reduce_bags", [](Value x, Name op, Value offsets, Dim bags) {
        return op == "mean" ? mean_bags(x, offsets, bags)
                            : reduce_bags(op_named(op), x, offsets, bags);
      });
  module.def("apply", [](Name op, const nb::args& objects) {
    std::vector<Operand> operands;
    for (const nb::handle object : objects) operands.push_back(to_operand(object));
    return elementwise(op_named(op), operands);
  });
}

void bind_graph(nb::module_& module) {
  const auto shapes = [](const Graph& graph, const std::vector<int>& nodes) {
    nb::list list;
    for (const int id : nodes) list.append(nb::make_tuple(name(graph[id].dtype), graph[id].shape));
    return list;
  };
  module.attr("ANY") = any;
  nb::class_<Graph>(module, "Graph")
      .def(nb::init())
      .def_static("parse", &Graph::parse)
      .def("__str__", &Graph::text)
      .def("equate", &Graph::equate)
      .def("gradient", gradient)
      .def("factored", factored)
      .def("over_rows",
           [](const Graph& graph, Name dtype) { return over_rows(graph, stored_as(dtype)); })
      .def("over_bags",
           [](const Graph& graph, Name dtype, bool ragged, bool weighted, bool mean) {
             return over_rows(graph, stored_as(dtype), Bags{ragged, weighted, mean, padding_slot});
           })
      .def("input_numbered",
           [](Graph& graph, std::size_t input) { return Value{&graph, graph.inputs().at(input)}; })
      .def("reads", [](const Graph& graph,
                       std::size_t input) { return graph.reads(graph.inputs().at(input)); })
      .def("size", [](Graph& graph, Dim dim) { return fuse::size(graph, dim); })
      .def("iota", [](Graph& graph, Dim size) { return iota(graph, size); })
      .def("input", [](Graph& graph, Name dtype,
                       const Shape& shape) { return input(graph, dtype_named(dtype), shape); })
      .def("constant",
           [](Graph& graph, Name dtype, nb::handle number) {
             return constant(graph, dtype_named(dtype), to_operand(number));
           })
      .def_prop_ro("inputs", [=](const Graph& graph) { return shapes(graph, graph.inputs()); })
      .def_prop_ro("outputs", [=](const Graph& graph) { return shapes(graph, graph.outputs()); });
}

}  // namespace

void bind_fuse(nb::module_& module) {
  nb::module_ native = module.def_submodule("fuse");
  nb::module_::import_("sys").attr("modules")["keyrow.fuse._native"] = native;
  bind_value(native);
  bind_graph(native);
  bind_program(native);
}

}  // namespace keyrow::python
