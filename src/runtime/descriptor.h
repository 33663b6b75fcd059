// An open file that closes itself.
#pragma once

#include <unistd.h>

namespace keyrow {

class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { reset(); }

  void reset(int number = -1) {
    if (number_ >= 0) close(number_);
    number_ = number;
  }
  operator int() const { return number_; }

 private:
  int number_;
};

}  // namespace keyrow
