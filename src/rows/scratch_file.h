// A file with no name, for batches of reads and writes. It is gone once it is closed, however the
// process ends.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>

#include "runtime/descriptor.h"

namespace keyrow {

// Each failure is a std::filesystem::filesystem_error that names the folder.
class ScratchFile {
 public:
  // All three are multiples of sector().
  struct Extent {
    std::size_t offset;
    std::size_t size;
    std::byte* memory;
  };

  // Whether to bypass the page cache, or to use it. Then a sector is one byte.
  enum class Access : std::uint8_t { direct, cached };

  // It makes the folder if need be.
  ScratchFile(std::filesystem::path folder, Access access);

  [[nodiscard]] std::size_t sector() const { return sector_; }

  // Takes the disk space for at least so many bytes.
  void reserve(std::size_t bytes);

  // Threads may share these. None returns or throws while the kernel still uses the memory.
  void read(std::span<const Extent> extents) const;
  void write(std::span<const Extent> extents) const;

 private:
  [[noreturn]] void refuse(const char* action, int error) const;

  std::filesystem::path folder_;
  Descriptor file_;
  std::size_t sector_ = 1;
  std::size_t size_ = 0;
};

}  // namespace keyrow
