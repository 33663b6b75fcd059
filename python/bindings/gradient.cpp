#include "keyrow/gradient.h"

#include "arrays.h"
#include "bindings.h"

namespace keyrow::python {
namespace {

nb::object values(Gradient& self, std::size_t dim, nb::handle like) {
  // The long part works on a copy, because other threads can reach `self` meanwhile.
  Gradient summed = self;
  without_gil([&] { summed.coalesce(); });
  self = std::move(summed);
  const auto streams = current_streams();
  auto [values, owner, device] = self.values();
  Kind kind(like);
  kind.device = device;
  return kind.wrap(values.data(), nb::dtype<float>(), {values.size() / dim, dim}, std::move(owner));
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
