// Makes one allocation fail, of the heap's or of the kernel's pages.
#pragma once

#include <cstddef>

namespace keyrow::test {

// While it lasts, the allocation after the first `allowed` is refused.
class Refusal {
 public:
  explicit Refusal(std::size_t allowed);
  Refusal(const Refusal&) = delete;
  Refusal& operator=(const Refusal&) = delete;
  ~Refusal();
};

}  // namespace keyrow::test
