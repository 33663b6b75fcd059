// Makes the disk under a spill file fail.
#pragma once

#include <cstddef>

namespace keyrow::test {

// While it lasts, each second request of an io_uring fails, so that a plain call must finish it.
// The plain call after the first `allowed` fails too, and if it writes, only half way through.
class DiskFault {
 public:
  explicit DiskFault(std::size_t allowed);
  DiskFault(const DiskFault&) = delete;
  DiskFault& operator=(const DiskFault&) = delete;
  ~DiskFault();
};

// Whether threads that start from now on are refused an io_uring.
void forbid_io_uring(bool forbidden);

}  // namespace keyrow::test
