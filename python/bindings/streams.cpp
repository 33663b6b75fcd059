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
