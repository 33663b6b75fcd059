#include "keyrow/table.h"

#include <nanobind/stl/optional.h>

#include "arrays.h"
#include "bindings.h"
#include "settings.h"
#include "table/checks.h"

namespace keyrow::python {
namespace {

using namespace nb::literals;

void construct(Table* self, std::size_t dim, nb::handle options) {
  const TableOptions settings = to_options(options);
  without_gil([&] { new (self) Table(dim, settings); });
}

nb::object lookup(Table& self, nb::handle key_array, bool insert, Probe* probe) {
  Input<Key> keys(key_array, "keys", self.device());
  keys.shape.push_back(self.dim());
  Allocation<float> out(keys.kind, std::move(keys.shape));
  without_gil([&] { self.lookup(keys.span(), out.span, {.insert = insert, .probe = probe}); });
  return out.wrap();
}

nb::object pool(Table& self, nb::handle key_array, nb::handle offset_array, nb::handle mode,
                nb::handle weight_array, bool insert) {
  const Input<Key> keys(key_array, "keys", self.device());
  const Input<std::int64_t> offsets(offset_array, "offsets", self.device());
  PoolOptions options{.mode = to_pooling(mode), .insert = insert};
  std::optional<Input<float>> weights;
  if (!weight_array.is_none())
    options.weights = weights.emplace(weight_array, "weights", self.device()).span();
  const std::size_t bags = bag_count(offsets.span().size(), false);
  Allocation<float> out(keys.kind, {bags, self.dim()});
  without_gil([&] { self.pool(keys.span(), offsets.span(), out.span, options); });
  return out.wrap();
}

void prefetch(Table& self, nb::handle key_array) {
  const Input<Key> keys(key_array, "keys", self.device());
  without_gil([&] { self.prefetch(keys.span()); });
}

nb::object contains(const Table& self, nb::handle key_array) {
  const Input<Key> keys(key_array, "keys", self.device());
  Allocation<bool> out(keys.kind, keys.shape);
  without_gil([&] { self.contains(keys.span(), out.span); });
  return out.wrap();
}

template <auto Write>
void write(Table& self, nb::handle key_array, nb::handle row_array) {
  const Input<Key> keys(key_array, "keys", self.device());
  const Input<float> rows(row_array, "rows", self.device());
  without_gil([&] { (self.*Write)(keys.span(), rows.span()); });
}

Gradient backward(const Table& self, const Probe& probe, nb::handle grad_array) {
  const Input<float> grads(grad_array, "grads", self.device());
  return without_gil([&] { return self.backward(probe, grads.span()); });
}

nb::object backward_weights(const Table& self, const Probe& probe, nb::handle grad_array) {
  const Input<float> grads(grad_array, "grads", self.device());
  Allocation<float> out(grads.kind, {probe.size()});
  without_gil([&] { self.backward_weights(probe, grads.span(), out.span); });
  return out.wrap();
}

void set_optimizer(Table& self, nb::handle settings) {
  const Optimizer optimizer = to_optimizer(settings);
  without_gil([&] { self.set_optimizer(optimizer); });
}

void reset_optimizer(Table& self, nb::handle settings, std::uint64_t step_count,
                     nb::handle key_array, nb::handle state_array) {
  const Optimizer optimizer = to_optimizer(settings);
  const Input<Key> keys(key_array, "keys");
  const Input<float> state(state_array, "state");
  without_gil([&] { self.reset_optimizer(optimizer, step_count, keys.span(), state.span()); });
}

Table copy(const Table& self, nb::handle dtype, nb::handle device) {
  const CopyOptions options{.dtype = to_dtype(dtype), .device = to_device(device)};
  return without_gil([&] { return self.copy(options); });
}

void reinitialize(Table& self, nb::handle settings, std::uint64_t seed) {
  const Initializer init = to_initializer(settings);
  without_gil([&] { self.reinitialize(init, seed); });
}

nb::tuple stats(const Table& self) {
  const Stats all = without_gil([&] { return self.stats(); });
  return nb::make_tuple(all.lookups, all.hits, all.cache_hits, all.inserts, all.evictions,
                        all.dropped_gradients, all.bytes);
}

std::size_t erase(Table& self, nb::handle key_array) {
  const Input<Key> keys(key_array, "keys", self.device());
  return without_gil([&] { return self.erase(keys.span()); });
}

}  // namespace

void bind_table(nb::module_& module) {
  const nb::call_guard<WithoutGil> may_wait;
  nb::class_<Table> table(module, "Table");
  table.def("__init__", construct)
      .def("dim", &Table::dim)
      .def("read_only", &Table::read_only)
      .def("make_read_only", &Table::make_read_only)
      .def("options",
           [](const Table& self) {
             return from_options(without_gil([&] { return self.options(); }));
           })
      .def("size", &Table::size, may_wait)
      .def("nbytes", &Table::nbytes, may_wait)
      .def("step_count", &Table::step_count, may_wait)
      .def("stats", stats)
      .def("reserve", &Table::reserve, may_wait)
      .def("lookup", lookup, "keys"_a, "insert"_a, "probe"_a.none())
      .def("pool", pool, "keys"_a, "offsets"_a, "mode"_a.none(), "weights"_a.none(), "insert"_a)
      .def("prefetch", prefetch)
      .def("contains", contains)
      .def("assign", write<&Table::assign>)
      .def("apply",
           write<nb::overload_cast<std::span<const Key>, std::span<const float>>(&Table::apply)>)
      .def("erase", erase)
      .def("expire", &Table::expire, may_wait)
      .def("backward", backward)
      .def("backward_weights", backward_weights)
      .def("copy", copy)
      .def("reinitialize", reinitialize)
      .def("set_optimizer", set_optimizer)
      .def("reset_optimizer", reset_optimizer);
  bind_rows(module, table);
  bind_files(module, table);
}

}  // namespace keyrow::python
