#include "streams.h"

#include <dlpack/dlpack.h>

#include <map>

namespace keyrow::python {
namespace {

std::map<int, const DLPackExchangeAPI*> libraries;  // By GPU. The GIL guards it.

}  // namespace

void follow_streams(Device device, const DLPackExchangeAPI* library) {
  if (device.is_gpu()) libraries[device.gpu] = library;
}

void follow_threads() {
  thread_local bool follows = false;
  if (follows) return;
  static const nanobind::handle name = PyUnicode_InternFromString("torch");
  const nanobind::handle torch = PyDict_GetItem(PyImport_GetModuleDict(), name.ptr());
  if (!torch.is_valid() || !nanobind::hasattr(torch, "get_num_threads")) return;
  torch.attr("get_num_threads")();
  follows = true;
}

std::forward_list<OnStream> current_streams() {
  std::forward_list<OnStream> streams;
  for (const auto& [gpu, library] : libraries) {
    void* stream = nullptr;
    if (library->current_work_stream(kDLCUDA, gpu, &stream) != 0) throw nanobind::python_error();
    streams.emplace_front(Device{gpu}, static_cast<Stream>(stream));
  }
  return streams;
}

}  // namespace keyrow::python
