// Keys for text IDs.
#include "arrays.h"
#include "bindings.h"

namespace keyrow::python {
namespace {

std::string_view bytes_of(nb::handle text, std::size_t position) {
  if (nb::isinstance<nb::bytes>(text)) return {PyBytes_AsString(text.ptr()), nb::len(text)};
  if (!nb::isinstance<nb::str>(text)) {
    throw nb::type_error(("strings must be str or bytes, but number " + std::to_string(position) +
                          " is " + nb::repr(text).c_str())
                             .c_str());
  }
  Py_ssize_t size = 0;
  const char* const utf8 = PyUnicode_AsUTF8AndSize(text.ptr(), &size);
  if (utf8 == nullptr) throw nb::python_error();
  return {utf8, static_cast<std::size_t>(size)};
}

nb::object hash_strings(const nb::list& strings) {
  Buffer<Key> keys(strings.size());
  for (std::size_t i = 0; i < keys.size(); ++i) keys[i] = hash_string(bytes_of(strings[i], i));
  return Kind().wrap(std::move(keys), {strings.size()});
}

}  // namespace

void bind_text(nb::module_& module) { module.def("hash_strings", hash_strings); }

}  // namespace keyrow::python
