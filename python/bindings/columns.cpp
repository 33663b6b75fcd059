// Takes a column from Python by Arrow's PyCapsule interface.
#include "keyrow/columns.h"

#include <deque>

#include "arrays.h"
#include "bindings.h"
#include "columns/arrow.h"
#include "runtime/error.h"

namespace keyrow::python {
namespace {

// An Arrow structure that its producer has handed over.
template <class T>
struct Owned {
  Owned() = default;
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() {
    if (value.release != nullptr) value.release(&value);
  }

  void take(nb::handle capsule, const char* name) {
    auto* const given = static_cast<T*>(PyCapsule_GetPointer(capsule.ptr(), name));
    if (given == nullptr) throw nb::python_error();
    if (given->release == nullptr) fail("column has been consumed already");
    value = std::exchange(*given, T{});
  }

  T value{};
};

struct Column {
  Owned<ArrowSchema> schema;
  std::deque<Owned<ArrowArray>> chunks;
};

void read_stream(nb::handle capsule, Column& column) {
  Owned<ArrowArrayStream> owned;
  owned.take(capsule, "arrow_array_stream");
  ArrowArrayStream* const stream = &owned.value;
  const auto check = [&](int error) {
    if (error == 0) return;
    const char* const message = stream->get_last_error(stream);
    fail<std::runtime_error>("column could not be read: {}", message ? message : "no reason given");
  };
  check(stream->get_schema(stream, &column.schema.value));
  do {
    check(stream->get_next(stream, &column.chunks.emplace_back().value));
  } while (column.chunks.back().value.release != nullptr);
  column.chunks.pop_back();
}

nb::tuple bags_of(nb::handle given) {
  const auto column = std::make_shared<Column>();
  if (nb::hasattr(given, "__arrow_c_array__")) {
    const nb::object capsules = given.attr("__arrow_c_array__")();
    column->schema.take(capsules[0], "arrow_schema");
    column->chunks.emplace_back().take(capsules[1], "arrow_array");
  } else if (nb::hasattr(given, "__arrow_c_stream__")) {
    read_stream(given.attr("__arrow_c_stream__")(), *column);
  } else {
    throw nb::type_error(formatted("column must be an Arrow array, or a pandas or Polars Series, "
                                   "got {}. pyarrow.array makes one from a list",
                                   nb::inst_name(given).c_str())
                             .c_str());
  }

  std::vector<const ArrowArray*> chunks;
  for (const auto& chunk : column->chunks) chunks.push_back(&chunk.value);
  Bags bags = without_gil([&] { return to_bags(column->schema.value, chunks); });

  const Shape key_count{bags.keys.size()};
  const Shape offset_count{bags.offsets.size()};
  const nb::object offsets = Kind().wrap(std::move(bags.offsets), offset_count);
  if (bags.storage.size() == bags.keys.size()) {
    return nb::make_tuple(Kind().wrap(std::move(bags.storage), key_count), offsets);
  }
  const nb::object keys =
      Kind().wrap(const_cast<Key*>(bags.keys.data()), nb::dtype<Key>(), key_count, column);
  keys.attr("setflags")(false);  // Arrow's memory must not be written.
  return nb::make_tuple(keys, offsets);
}

}  // namespace

void bind_columns(nb::module_& module) { module.def("to_bags", bags_of, nb::arg().none()); }

}  // namespace keyrow::python
