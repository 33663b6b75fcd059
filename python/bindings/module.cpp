#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "keyrow/runtime.h"
#include "streams.h"
#include "table/checks.h"

NB_MODULE(_core, module) {
  // PyTorch keeps autograd graphs, and so tables, alive at exit.
  nanobind::set_leak_warnings(false);
  module.def("set_num_threads", keyrow::set_num_threads);
  module.def("check_batch", &keyrow::check_batch);
  module.def("num_threads", [] {
    keyrow::python::follow_threads();
    return keyrow::num_threads();
  });
  module.def("instruction_set", keyrow::instruction_set);
  module.def("gpu_names", keyrow::gpu_names);
  keyrow::python::bind_settings(module);
  keyrow::python::bind_text(module);
  keyrow::python::bind_columns(module);
  keyrow::python::bind_gradient(module);
  keyrow::python::bind_pass(module);
  keyrow::python::bind_table(module);
  keyrow::python::bind_fuse(module);
}
