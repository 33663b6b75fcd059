// Settings to and from Python, under the names of table/fields.h.
#pragma once

#include <nanobind/nanobind.h>

#include "keyrow/gradient.h"
#include "keyrow/options.h"

namespace keyrow::python {

// From the dataclasses of _settings.py.
Optimizer to_optimizer(nanobind::handle settings);
Initializer to_initializer(nanobind::handle settings);
Pooling to_pooling(nanobind::handle mode);
Dtype to_dtype(nanobind::handle name);
Device to_device(nanobind::handle name);  // "cpu" or "cuda:N"
TableOptions to_options(nanobind::handle options);

// As plain dicts, each optimizer and initializer with its "kind".
nanobind::object from_options(const TableOptions& options);

}  // namespace keyrow::python
