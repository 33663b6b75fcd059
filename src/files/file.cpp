#include "files/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/error.h"
#include "runtime/pages.h"

namespace keyrow::checkpoint {
namespace {

namespace fs = std::filesystem;

// From here on a write starts its way to the disk at once, so the final sync has little left to do.
constexpr std::size_t early_writeback = std::size_t{256} << 10;
constexpr int most_links = 40;  // As in Linux.

[[noreturn]] void refuse(const char* action, const fs::path& path, int error) {
  throw fs::filesystem_error(action, path, std::error_code(error, std::generic_category()));
}

// Makes a system call until no signal interrupts it.
auto checked(const char* action, const fs::path& path, const auto& call) {
  for (;;) {
    if (const auto result = call(); result >= 0) return result;
    if (errno != EINTR) refuse(action, path, errno);
  }
}

void require_regular(const fs::path& path, const struct stat& status) {
  if (S_ISDIR(status.st_mode)) refuse("not a file", path, EISDIR);
  if (!S_ISREG(status.st_mode)) fail("{:?} is not a regular file", path.string());
}

// Follows a last link even if its target is not there yet.
fs::path resolved(const fs::path& given) {
  fs::path path = fs::weakly_canonical(fs::absolute(given));
  for (int links = 0; is_symlink(path); ++links) {
    if (links == most_links) refuse("cannot write", given, ELOOP);
    path = fs::weakly_canonical(path.parent_path() / read_symlink(path));
  }
  return path;
}

}  // namespace

InputFile::InputFile(const fs::path& path)
    : path_(path),
      // Without O_NONBLOCK, opening a pipe would wait for its writer.
      file_(checked("cannot open", path,
                    [&] { return open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK); })) {
  struct stat status{};
  checked("cannot open", path, [&] { return fstat(file_, &status); });
  require_regular(path, status);
  size_ = static_cast<std::size_t>(status.st_size);
}

InputFile::InputFile(const InputFile& other)
    : path_(other.path_),
      file_(checked("cannot open", path_, [&] { return fcntl(other.file_, F_DUPFD_CLOEXEC, 0); })),
      size_(other.size_) {}

std::size_t InputFile::room_start() const {
  const auto page = static_cast<std::size_t>(getpagesize());
  return (size_ + page - 1) / page * page;
}

std::shared_ptr<std::byte> InputFile::map(std::size_t room) const {
  const std::size_t length = room_start() + room + huge_page;
  void* const range = mmap(nullptr, length, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (range == MAP_FAILED) fail<OutOfMemory>("out of memory: the system refused {} bytes", length);
  const std::shared_ptr<void> owner(range, [length](void* all) { munmap(all, length); });
  // A file system that caches huge pages can map them only at their own alignment.
  auto* const start =
      static_cast<std::byte*>(range) + (-reinterpret_cast<std::uintptr_t>(range) % huge_page);
  if (mmap(start, size_, PROT_READ, MAP_SHARED | MAP_FIXED, file_, 0) == MAP_FAILED)
    refuse("cannot map", path_, errno);
  madvise(start, room_start() + room, MADV_HUGEPAGE);
  return {owner, start};
}

void InputFile::read(std::size_t offset, std::span<std::byte> into) const {
  for (std::size_t done = 0; done < into.size();) {
    const auto count = checked("cannot read", path_, [&] {
      return pread(file_, &into[done], into.size() - done, static_cast<off_t>(offset + done));
    });
    if (count == 0) fail("{:?} was truncated while it was read", path_.string());
    done += static_cast<std::size_t>(count);
  }
}

// A link stays, and the file that it names is replaced.
OutputFile::OutputFile(const fs::path& path)
    : path_(resolved(path)), partial_(path_.native() + ".partial") {
  struct stat old{};
  const bool replaces = stat(path_.c_str(), &old) == 0;
  if (replaces) require_regular(path_, old);
  folder_.reset(checked("cannot write", path_, [&] {
    return open(path_.parent_path().c_str(), O_RDONLY | O_CLOEXEC | O_DIRECTORY);
  }));
  open_partial();
  checked("cannot write", partial_, [&] { return ftruncate(file_, 0); });
  if (replaces) fchmod(file_, old.st_mode & ACCESSPERMS);  // Some file systems have no modes.
}

// Saves to one name take turns. The one before may rename or delete the file that this one awaits.
void OutputFile::open_partial() {
  struct stat mine{};
  struct stat named{};
  do {
    file_.reset(checked("cannot write", partial_, [&] {
      return open(partial_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK,
                  DEFFILEMODE);
    }));
    // On a file system without locks, the callers must take turns themselves.
    while (flock(file_, LOCK_EX) != 0 && errno == EINTR) {
    }
    checked("cannot write", partial_, [&] { return fstat(file_, &mine); });
  } while (lstat(partial_.c_str(), &named) != 0 || named.st_ino != mine.st_ino);
  require_regular(partial_, mine);
}

OutputFile::~OutputFile() {
  if (!committed_) unlink(partial_.c_str());
  flock(file_, LOCK_UN);  // A child forked meanwhile would keep the lock past the close.
}

void OutputFile::write(std::size_t offset, std::span<const std::byte> bytes) const {
  for (std::size_t done = 0; done < bytes.size();) {
    done += static_cast<std::size_t>(checked("cannot write", path_, [&] {
      return pwrite(file_, &bytes[done], bytes.size() - done, static_cast<off_t>(offset + done));
    }));
  }
  if (bytes.size() >= early_writeback) {
    sync_file_range(file_, static_cast<off_t>(offset), static_cast<off_t>(bytes.size()),
                    SYNC_FILE_RANGE_WRITE);
  }
}

void OutputFile::sync() const {
  checked("cannot write", path_, [&] { return fsync(file_); });
}

void OutputFile::commit() {
  fs::rename(partial_, path_);
  committed_ = true;
  // EINVAL is from a file system that has no need to sync folders.
  if (fsync(folder_) != 0 && errno != EINVAL) refuse("cannot write", path_, errno);
}

}  // namespace keyrow::checkpoint
