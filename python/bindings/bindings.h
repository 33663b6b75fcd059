// The parts of keyrow._core, which _core.pyi describes.
#pragma once

#include <nanobind/nanobind.h>

#include "keyrow/table.h"

namespace keyrow::python {

void bind_columns(nanobind::module_& module);
void bind_fuse(nanobind::module_& module);
void bind_gradient(nanobind::module_& module);
void bind_pass(nanobind::module_& module);
void bind_settings(nanobind::module_& module);
void bind_table(nanobind::module_& module);
void bind_text(nanobind::module_& module);

// The methods of Table that have files of their own.
void bind_files(nanobind::module_& module, nanobind::class_<Table>& table);
void bind_rows(nanobind::module_& module, nanobind::class_<Table>& table);

}  // namespace keyrow::python
