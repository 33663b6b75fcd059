// A file with no name, for batches of reads and writes that bypass the page cache. It is gone once
// it is closed, however the process ends.
#pragma once

#include <string>

#include "files/file.h"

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

  // It makes the folder if need be.
  explicit ScratchFile(const std::string& folder);

  [[nodiscard]] std::size_t sector() const { return sector_; }

  // Takes the disk space for at least so many bytes.
  void reserve(std::size_t bytes);

  // Threads may share these. None returns or throws while the kernel still uses the memory.
  void read(std::span<const Extent> extents) const;
  void write(std::span<const Extent> extents) const;

 private:
  [[noreturn]] void refuse(const char* action, int error) const;

  std::filesystem::path folder_;
  checkpoint::Descriptor file_;
  std::size_t sector_ = 4096;
  std::size_t size_ = 0;
};

}  // namespace keyrow
