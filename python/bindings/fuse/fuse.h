// keyrow.fuse._native, which _native.pyi describes.
#pragma once

#include <nanobind/nanobind.h>

namespace keyrow::python {

void bind_program(nanobind::module_& module);

}  // namespace keyrow::python
