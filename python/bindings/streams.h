// Releases the GIL, and sends work on a GPU to the stream that the tensors' library is using.
#pragma once

#include <nanobind/nanobind.h>

#include <forward_list>

#include "keyrow/device.h"

struct DLPackExchangeAPI;

namespace keyrow::python {

// Once a tensor on a GPU has crossed, each call follows its library's current stream there. An
// optimizer step must too, though it takes no tensor.
void follow_streams(Device device, const DLPackExchangeAPI* library);

// Needs the GIL.
std::forward_list<OnStream> current_streams();

template <class F>
auto without_gil(const F& call) {
  const auto streams = current_streams();
  const nanobind::gil_scoped_release released;
  return call();
}

}  // namespace keyrow::python
