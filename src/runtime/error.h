// Exceptions with formatted messages. nvcc's host compiler may lack <format>, so no .cu file
// includes this.
#pragma once

#include <format>
#include <new>
#include <stdexcept>
#include <string>

namespace keyrow {

std::string vformatted(std::string_view format, std::format_args args);

// std::format, out of line: each file that calls that one compiles all of its formatters again.
template <class... Args>
std::string formatted(std::format_string<const Args&...> format, const Args&... args) {
  return vformatted(format.get(), std::make_format_args(args...));
}

template <class Error = std::invalid_argument, class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void fail(std::format_string<const Args&...> format,
                                                 const Args&... args) {
  throw Error(formatted(format, args...));
}

// std::bad_alloc with a message.
class OutOfMemory : public std::bad_alloc {
 public:
  explicit OutOfMemory(const std::string& message) : message_(message) {}
  [[nodiscard]] const char* what() const noexcept override { return message_.what(); }

 private:
  std::runtime_error message_;  // A string that is copied without throwing.
};

}  // namespace keyrow
