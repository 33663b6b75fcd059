// Builds text from pieces, and the messages of exceptions.
#pragma once

#include <new>
#include <sstream>
#include <stdexcept>
#include <string>

namespace keyrow {

template <class... Pieces>
std::string concat(const Pieces&... pieces) {
  std::ostringstream text;
  text.exceptions(std::ios::badbit);  // Else a refused allocation would cut the text short.
  (text << ... << pieces);
  return text.str();
}

template <class Error = std::invalid_argument, class... Pieces>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Pieces&... pieces) {
  throw Error(keyrow::concat(pieces...));  // Unqualified, a JSON piece would find its own concat.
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
