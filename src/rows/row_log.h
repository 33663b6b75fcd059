// A list of records that only grows. The newest are in memory, and the others in a scratch file.
#pragma once

#include <deque>
#include <functional>
#include <mutex>
#include <optional>

#include "keyrow/buffer.h"
#include "rows/scratch_file.h"

namespace keyrow {

// Threads may share it, but only one at a time appends.
class RowLog {
 public:
  // The file is made only once it is needed.
  RowLog(std::size_t record_bytes, std::filesystem::path folder);

  // Returns the number of a new record, which is these two parts end to end.
  std::size_t append(std::span<const std::byte> first, std::span<const std::byte> second);

  // Moves records to the file until at most so many bytes are in memory. If the disk refuses,
  // they stay.
  void spill(std::size_t most_bytes);

  // Calls take(i, record) for each of `numbers`.
  void read(std::span<const std::size_t> numbers,
            const std::function<void(std::size_t, const std::byte*)>& take) const;

 private:
  const std::size_t record_bytes_;
  const std::size_t page_records_;
  const std::filesystem::path folder_;
  std::mutex spilling_;  // For the next two. It comes before `mutex_`.
  std::optional<ScratchFile> file_;
  bool refused_ = false;
  mutable std::mutex mutex_;
  std::size_t size_ = 0;
  std::size_t spilled_ = 0;  // Pages.
  std::deque<Buffer<std::byte>> pages_;
};

}  // namespace keyrow
