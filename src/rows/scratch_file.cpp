#include "rows/scratch_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <atomic>
#include <thread>
#include <vector>

#ifdef KEYROW_URING
#include <liburing.h>
#endif

namespace keyrow {
namespace {

using Extents = std::span<const ScratchFile::Extent>;

// One batch of reads or writes. Its calls return 0, or the number of an error.
struct Transfer {
  int file;
  bool writes;
  Extents extents;

  // Moves an extent's bytes from `done` on, and waits for them.
  [[nodiscard]] int finish(std::size_t extent, std::size_t done) const {
    const auto& [offset, size, memory] = extents[extent];
    while (done < size) {
      const iovec rest{memory + done, size - done};
      const ssize_t moved =
          (writes ? pwritev : preadv)(file, &rest, 1, static_cast<off_t>(offset + done));
      if (moved == 0) return EIO;
      if (moved < 0 && errno != EINTR) return errno;
      done += std::max<ssize_t>(moved, 0);
    }
    return 0;
  }

  // A disk is fast only with many requests under way, so this takes threads that mostly wait.
  [[nodiscard]] int by_threads() const {
    constexpr std::size_t most_threads = 16;
    std::atomic<std::size_t> next = 0;
    std::atomic<int> error = 0;
    const auto work = [&] {
      for (std::size_t i = next++; i < extents.size() && error == 0; i = next++) {
        if (const int own = finish(i, 0); own != 0) error = own;
      }
    };
    {
      std::vector<std::jthread> helpers;
      while (helpers.size() < std::min(extents.size() / 8, most_threads))
        helpers.emplace_back(work);
      work();
    }
    return error;
  }
};

#ifdef KEYROW_URING

// One thread's io_uring.
class Ring {
 public:
  // A sandbox may allow a ring and forbid its use.
  Ring() : open_(io_uring_queue_init(depth, &ring_, 0) == 0) {
    if (!open_) return;
    io_uring_prep_nop(io_uring_get_sqe(&ring_));
    usable_ = io_uring_submit_and_wait(&ring_, 1) == 1;
    io_uring_cq_advance(&ring_, io_uring_cq_ready(&ring_));
  }
  Ring(const Ring&) = delete;
  Ring& operator=(const Ring&) = delete;
  ~Ring() {
    if (open_) io_uring_queue_exit(&ring_);
  }

  // Null where the system forbids io_uring. A forked child must not use its parent's.
  static Ring* of_this_thread() {
    static thread_local std::optional<Ring> own;
    if (!own || own->process_ != getpid()) own.emplace();
    return own->usable_ ? &*own : nullptr;
  }

  int run(const Transfer& transfer) {
    int error = 0;
    std::size_t next = 0;
    const auto more = [&] { return error == 0 && next < transfer.extents.size(); };
    for (unsigned flying = 0; flying != 0 || more();) {
      // Small helpings keep the disk busy while the next are prepared.
      for (unsigned added = 0; more() && flying < depth && added < helping; ++added, ++flying)
        prepare(transfer, next++);
      // It fails only for a signal or for want of memory, and then keeps the requests.
      io_uring_submit_and_wait(&ring_, more() && flying < depth ? 0 : std::min(flying, helping));
      for (io_uring_cqe* done = nullptr; io_uring_peek_cqe(&ring_, &done) == 0; --flying) {
        // A plain call finishes a request that fell short, or tells why it cannot be.
        const int own = transfer.finish(done->user_data, std::max(done->res, 0));
        if (own != 0) error = own;
        io_uring_cqe_seen(&ring_, done);
      }
    }
    return error;
  }

 private:
  static constexpr unsigned depth = 256;
  static constexpr unsigned helping = 32;

  void prepare(const Transfer& transfer, std::size_t extent) {
    const auto& [offset, size, memory] = transfer.extents[extent];
    io_uring_sqe* const request = io_uring_get_sqe(&ring_);
    io_uring_prep_rw(transfer.writes ? IORING_OP_WRITE : IORING_OP_READ, request, transfer.file,
                     memory, static_cast<unsigned>(size), offset);
    request->user_data = extent;
  }

  io_uring ring_{};
  bool open_;
  bool usable_ = false;
  pid_t process_ = getpid();
};

#endif

int run(const Transfer& transfer) {
#ifdef KEYROW_URING
  if (Ring* const ring = transfer.extents.size() > 1 ? Ring::of_this_thread() : nullptr)
    return ring->run(transfer);
#endif
  return transfer.by_threads();
}

}  // namespace

ScratchFile::ScratchFile(std::filesystem::path folder, Access access) : folder_(std::move(folder)) {
  std::filesystem::create_directories(folder_);
  file_.reset(open(folder_.c_str(), O_TMPFILE | O_RDWR | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (file_ < 0) {  // Some file systems have only files with names.
    std::string name = folder_ / "keyrow-spill-XXXXXX";
    file_.reset(mkostemp(name.data(), O_CLOEXEC));
    if (file_ < 0 || unlink(name.c_str()) != 0) refuse("cannot make a spill file", errno);
  }
  if (access == Access::cached) return;
  sector_ = 4096;
  fcntl(file_, F_SETFL, O_DIRECT);  // Where that is refused, the page cache serves.
#ifdef STATX_DIOALIGN
  struct statx about{};
  if (statx(file_, "", AT_EMPTY_PATH, STATX_DIOALIGN, &about) == 0 &&
      about.stx_dio_offset_align != 0)
    sector_ = std::max(about.stx_dio_offset_align, about.stx_dio_mem_align);
#endif
}

void ScratchFile::refuse(const char* action, int error) const {
  throw std::filesystem::filesystem_error(action, folder_,
                                          std::error_code(error, std::generic_category()));
}

// Writes that extend a file take turns, and those within it do not.
void ScratchFile::reserve(std::size_t bytes) {
  if (bytes <= size_) return;
  const auto extend = [&](std::size_t size) {
    int result = 0;
    do {
      result = fallocate(file_, 0, static_cast<off_t>(size_), static_cast<off_t>(size - size_));
    } while (result != 0 && errno == EINTR);
    if (result != 0 && errno == EOPNOTSUPP) result = ftruncate(file_, static_cast<off_t>(size));
    if (result == 0) size_ = size;
    return result == 0;
  };
  constexpr std::size_t largest_step = std::size_t{64} << 20;
  if (!extend(bytes + std::min(size_, largest_step)) && !extend(bytes))
    refuse("cannot extend the spill file", errno);
}

void ScratchFile::read(Extents extents) const {
  if (const int error = run({file_, false, extents})) refuse("cannot read the spill file", error);
}

void ScratchFile::write(Extents extents) const {
  if (const int error = run({file_, true, extents})) refuse("cannot write the spill file", error);
}

}  // namespace keyrow
