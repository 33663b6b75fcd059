#include "keyrow/gradient.h"

#include "arrays.h"
#include "bindings.h"

namespace keyrow::python {
namespace {

nb::object values(Gradient& self, std::size_t dim, nb::handle like) {
  // The long part works on a copy, because other threads can reach `self` meanwhile.
  self = without_gil([copy = self] {
    Gradient summed = copy;
    summed.coalesce();
    return summed;
  });
  auto [values, owner] = self.values();
  return Kind(like).wrap(values.data(), nb::dtype<float>(), {values.size() / dim, dim},
                         std::move(owner));
}

}  // namespace

void bind_gradient(nb::module_& module) {
  nb::class_<Probe>(module, "Probe").def(nb::init<>());
  nb::class_<Gradient>(module, "Gradient")
      .def(nb::init<>())
      .def("add", [](Gradient& self, const Gradient& other) { self += other; })
      .def("clear", [](Gradient& self) { self = {}; })
      .def("values", values);
}

}  // namespace keyrow::python
