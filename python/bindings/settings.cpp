#include <nanobind/stl/string.h>

#include <string>

#include "bindings.h"

namespace keyrow::python {
namespace {

namespace nb = nanobind;

[[noreturn]] void refuse(const std::string& name, const char* wanted, nb::handle value) {
  throw nb::type_error((name + " must be " + wanted + ", got " + nb::repr(value).c_str()).c_str());
}

double number(nb::handle value, const char* name) {
  double result = 0;
  if (!nb::try_cast(value, result)) refuse(name, "a number", value);
  return result;
}

double number_field(nb::handle settings, const char* name) {
  return number(settings.attr(name), name);
}

bool flag_field(nb::handle settings, const char* name) {
  const nb::object value = settings.attr(name);
  if (!nb::isinstance<nb::bool_>(value)) refuse(name, "True or False", value);
  return nb::cast<bool>(value);
}

std::string kind_of(nb::handle settings) { return nb::cast<std::string>(settings.attr("kind")); }

}  // namespace

Optimizer to_optimizer(nb::handle settings) {
  const nb::object betas = settings.attr("betas");
  if (nb::len_hint(betas) != 2) refuse("betas", "a pair of numbers", betas);
  return AdamW{.lr = number_field(settings, "lr"),
               .beta1 = number(betas[0], "betas[0]"),
               .beta2 = number(betas[1], "betas[1]"),
               .eps = number_field(settings, "eps"),
               .weight_decay = number_field(settings, "weight_decay"),
               .amsgrad = flag_field(settings, "amsgrad"),
               .maximize = flag_field(settings, "maximize")};
}

Initializer to_initializer(nb::handle settings) {
  const std::string kind = kind_of(settings);
  if (kind == "normal") {
    return Normal{.mean = number_field(settings, "mean"), .std = number_field(settings, "std")};
  }
  if (kind == "uniform") {
    return Uniform{.low = number_field(settings, "low"), .high = number_field(settings, "high")};
  }
  return Constant{.value = number_field(settings, "value")};
}

void bind_settings(nb::module_& module) {
  module.def("validate_optimizer", [](nb::handle settings) { validate(to_optimizer(settings)); });
  module.def("validate_initializer",
             [](nb::handle settings) { validate(to_initializer(settings)); });
}

}  // namespace keyrow::python
