// A table's pending gradient, and the optimizer step that applies it.
#include "keyrow/gradient.h"

#include "arrays.h"
#include "bindings.h"
#include "keyrow/collection.h"
#include "settings.h"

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

// Each group is (settings, updates), and each update (table, gradient, restart). The gradients are
// copied, because other threads can reach the caller's while the GIL is released.
void step(const nb::list& groups) {
  std::vector<Update> updates;
  for (const nb::handle group : groups) {
    const Optimizer optimizer = to_optimizer(group[0]);
    for (const nb::handle update : nb::cast<nb::list>(group[1])) {
      const auto parts = nb::cast<nb::tuple>(update);
      updates.push_back({.table = nb::cast<Table*>(parts[0]),
                         .optimizer = optimizer,
                         .gradient = nb::cast<Gradient>(parts[1]),
                         .restart = nb::cast<bool>(parts[2])});
    }
  }
  without_gil([&] { keyrow::apply(updates); });
}

}  // namespace

void bind_gradient(nb::module_& module) {
  nb::class_<Probe>(module, "Probe").def(nb::init<>());
  nb::class_<Gradient>(module, "Gradient")
      .def(nb::init<>())
      .def("add", [](Gradient& self, const Gradient& other) { self += other; })
      .def("clear", [](Gradient& self) { self = {}; })
      .def("values", values);
  module.def("step", step);
}

}  // namespace keyrow::python
