// Files that several threads read or write at given offsets.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>

#include "runtime/descriptor.h"

namespace keyrow::checkpoint {

class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path);
  // The same file, even if another has taken its name.
  InputFile(const InputFile& other);
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile() = default;

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] std::size_t size() const { return size_; }
  void read(std::size_t offset, std::span<std::byte> into) const;

  // The file's pages, read-only and shared with other processes. From room_start() on come `room`
  // bytes of this process's own zeros, which cost memory only once they are written.
  [[nodiscard]] std::shared_ptr<std::byte> map(std::size_t room = 0) const;
  [[nodiscard]] std::size_t room_start() const;

 private:
  std::filesystem::path path_;
  Descriptor file_;
  std::size_t size_ = 0;
};

// Writes `<name>.partial`, which takes the name only when it is whole and on disk. After a kill the
// next save reuses that file, so crashes do not fill the disk.
class OutputFile {
 public:
  explicit OutputFile(const std::filesystem::path& path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void write(std::size_t offset, std::span<const std::byte> bytes) const;
  void sync() const;
  void commit();

 private:
  void open_partial();

  std::filesystem::path path_;
  std::filesystem::path partial_;
  Descriptor folder_;
  Descriptor file_;
  bool committed_ = false;
};

}  // namespace keyrow::checkpoint
