// The parts of keyrow._core, which _core.pyi describes.
#pragma once

#include <nanobind/nanobind.h>

#include "keyrow/initializer.h"
#include "keyrow/optimizer.h"

namespace keyrow::python {

void bind_fuse(nanobind::module_& module);
void bind_gradient(nanobind::module_& module);
void bind_settings(nanobind::module_& module);
void bind_table(nanobind::module_& module);

// From the dataclasses of _settings.py.
Optimizer to_optimizer(nanobind::handle settings);
Initializer to_initializer(nanobind::handle settings);

}  // namespace keyrow::python
