#include "settings.h"

#include <nanobind/stl/string_view.h>

#include <string>

#include "bindings.h"
#include "table/fields.h"

namespace keyrow::python {
namespace {

namespace nb = nanobind;

std::string must_be(const std::string& name, const std::string& wanted, nb::handle value) {
  return name + " must be " + wanted + ", got " + nb::repr(value).c_str();
}

template <class T>
void read(nb::handle object, const char* name, T& value) {
  if constexpr (std::is_enum_v<T>) {
    std::string_view text;
    const auto found = nb::try_cast(object, text) ? named<T>(text) : std::nullopt;
    if (!found) {
      std::string choices = "one of";
      for (const auto choice : names_of(T{})) choices.append(" \"").append(choice).append("\"");
      throw nb::value_error(must_be(name, choices, object).c_str());
    }
    value = *found;
  } else if constexpr (std::is_arithmetic_v<T>) {
    if (!nb::try_cast(object, value)) {
      const char* const wanted = std::same_as<T, bool> ? "True or False" : "a number";
      throw nb::type_error(must_be(name, wanted, object).c_str());
    }
  } else if constexpr (is_optional<T>) {
    if (!object.is_none()) read(object, name, value.emplace());
  } else if constexpr (is_variant<T>) {
    const nb::object kind = object.attr("kind");
    value = named<T>(nb::cast<std::string_view>(kind)).value();
    std::visit([&](auto& chosen) { read(object, name, chosen); }, value);
  } else {
    describe(value,
             [&](const char* key, auto& field, auto...) { read(object.attr(key), key, field); });
  }
}

template <class T>
T read(nb::handle object) {
  T value;
  read(object, "settings", value);
  return value;
}

template <class T>
nb::object write(T value) {
  if constexpr (std::is_enum_v<T>) {
    return nb::cast(name_of(value));
  } else if constexpr (std::is_arithmetic_v<T>) {
    return nb::cast(value);
  } else if constexpr (is_optional<T>) {
    return value ? write(*value) : nb::none();
  } else if constexpr (is_variant<T>) {
    return std::visit(
        [](const auto& chosen) {
          nb::object dict = write(chosen);
          dict["kind"] = kind_of(chosen);
          return dict;
        },
        value);
  } else {
    nb::dict dict;
    describe(value, [&](const char* key, const auto& field, auto...) { dict[key] = write(field); });
    return dict;
  }
}

nb::tuple layout_of(nb::handle settings) {
  const StateLayout layout = state_layout(to_optimizer(settings));
  nb::list names;
  for (const StateSlot& slot : layout.slots) names.append(slot.name);
  return nb::make_tuple(nb::tuple(names), layout.rowwise);
}

}  // namespace

Optimizer to_optimizer(nb::handle settings) { return read<Optimizer>(settings); }

Initializer to_initializer(nb::handle settings) { return read<Initializer>(settings); }

Pooling to_pooling(nb::handle mode) {
  std::string_view text;
  if (nb::try_cast(mode, text)) {
    if (text == "sum") return Pooling::sum;
    if (text == "mean") return Pooling::mean;
    if (text == "max") return Pooling::max;
  }
  throw nb::value_error(must_be("mode", R"("sum", "mean" or "max")", mode).c_str());
}

Dtype to_dtype(nb::handle name) {
  Dtype dtype{};
  read(name, "dtype", dtype);
  return dtype;
}

Device to_device(nb::handle name) {
  const nb::str number(name.attr("partition")(":")[2]);
  return {nb::len(number) == 0 ? -1 : nb::cast<int>(nb::int_(number))};
}

TableOptions to_options(nb::handle options) {
  auto result = read<TableOptions>(options);
  read(options.attr("capacity"), "capacity", result.capacity);
  result.device = to_device(options.attr("device"));
  read(options.attr("cache_rows"), "cache_rows", result.cache_rows);
  if (const nb::object spill = options.attr("spill"); !spill.is_none()) {
    const auto name = nb::cast<nb::bytes>(nb::module_::import_("os").attr("fsencode")(spill));
    result.spill.assign(name.c_str(), name.size());
  }
  return result;
}

nb::object from_options(const TableOptions& options) {
  nb::object dict = write(options);
  dict["device"] =
      options.device.is_gpu() ? nb::str("cuda:{}").format(options.device.gpu) : nb::str("cpu");
  dict["cache_rows"] = write(options.cache_rows);
  dict["spill"] = options.spill.empty()
                      ? nb::none()
                      : nb::steal(PyUnicode_DecodeFSDefault(options.spill.c_str()));
  return dict;
}

void bind_settings(nb::module_& module) {
  module.def("validate_optimizer", [](nb::handle settings) { validate(to_optimizer(settings)); });
  module.def("validate_initializer",
             [](nb::handle settings) { validate(to_initializer(settings)); });
  module.def("validate_mode", [](nb::handle mode) { to_pooling(mode); }, nb::arg().none());
  module.def("validate_dtype", [](nb::handle name) { to_dtype(name); });
  module.def("state_layout", layout_of);
}

}  // namespace keyrow::python
