#include "runtime/error.h"

namespace keyrow {

std::string vformatted(std::string_view format, std::format_args args) {
  return std::vformat(format, args);
}

}  // namespace keyrow
