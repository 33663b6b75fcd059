// The linker wraps the system calls of src/rows/scratch_file.cpp with these.
#include "disk_fault.h"

#include <fcntl.h>
#include <sys/uio.h>

#include <atomic>
#include <cerrno>

#ifdef KEYROW_URING
#include <liburing.h>
#endif

namespace {

std::atomic<bool> armed = false;
std::atomic<bool> forbids = false;
std::atomic<std::ptrdiff_t> calls_left = 0;

bool fails() { return armed && calls_left.fetch_sub(1) == 0; }

int failure(int error) {
  errno = error;
  return -1;
}

}  // namespace

namespace keyrow::test {

DiskFault::DiskFault(std::size_t allowed) {
  calls_left = static_cast<std::ptrdiff_t>(allowed);
  armed = true;
}
DiskFault::~DiskFault() { armed = false; }

void forbid_io_uring(bool forbidden) { forbids = forbidden; }

}  // namespace keyrow::test

// The linker chooses these names.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" {

decltype(preadv) __real_preadv;
decltype(pwritev) __real_pwritev;
decltype(fallocate) __real_fallocate;

ssize_t __wrap_preadv(int file, const iovec* parts, int count, off_t offset) {
  return fails() ? failure(EIO) : __real_preadv(file, parts, count, offset);
}

ssize_t __wrap_pwritev(int file, const iovec* parts, int count, off_t offset) {
  if (!fails()) return __real_pwritev(file, parts, count, offset);
  const iovec half{parts->iov_base, parts->iov_len / 1024 * 512};
  __real_pwritev(file, &half, 1, offset);
  return failure(ENOSPC);
}

int __wrap_fallocate(int file, int mode, off_t offset, off_t bytes) {
  return fails() ? failure(ENOSPC) : __real_fallocate(file, mode, offset, bytes);
}

#ifdef KEYROW_URING
decltype(io_uring_queue_init) __real_io_uring_queue_init;
decltype(io_uring_submit_and_wait) __real_io_uring_submit_and_wait;

int __wrap_io_uring_queue_init(unsigned entries, io_uring* ring, unsigned flags) {
  return forbids ? -EPERM : __real_io_uring_queue_init(entries, ring, flags);
}

int __wrap_io_uring_submit_and_wait(io_uring* ring, unsigned wanted) {
  for (unsigned at = ring->sq.sqe_head; armed && at < ring->sq.sqe_tail; at += 2)
    ring->sq.sqes[at & *ring->sq.kring_mask].fd = -1;
  return __real_io_uring_submit_and_wait(ring, wanted);
}
#endif
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
