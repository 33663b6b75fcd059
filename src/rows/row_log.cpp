#include "rows/row_log.h"

#include <vector>

namespace keyrow {

RowLog::RowLog(std::size_t record_bytes, std::filesystem::path folder)
    : record_bytes_(record_bytes),
      page_records_(((std::size_t{256} << 10) / record_bytes) + 1),
      folder_(std::move(folder)) {}

std::size_t RowLog::append(std::span<const std::byte> first, std::span<const std::byte> second) {
  const std::scoped_lock alone(mutex_);
  if (size_ % page_records_ == 0) pages_.emplace_back(page_records_ * record_bytes_);
  std::byte* const record = &pages_.back()[size_ % page_records_ * record_bytes_];
  std::ranges::copy(second, std::ranges::copy(first, record).out);
  return size_++;
}

void RowLog::spill(std::size_t most_bytes) {
  const std::size_t page_bytes = page_records_ * record_bytes_;
  const auto oldest_excess = [&]() -> std::byte* {
    const std::scoped_lock alone(mutex_);
    return pages_.size() > 1 + (most_bytes / page_bytes) ? pages_.front().data() : nullptr;
  };
  if (oldest_excess() == nullptr) return;
  const std::scoped_lock one_writer(spilling_);
  try {
    for (std::byte* page = nullptr; !refused_ && (page = oldest_excess()) != nullptr;) {
      if (!file_) file_.emplace(folder_, ScratchFile::Access::cached);
      file_->write(std::array{ScratchFile::Extent{spilled_ * page_bytes, page_bytes, page}});
      const std::scoped_lock alone(mutex_);
      pages_.pop_front();
      ++spilled_;
    }
  } catch (const std::filesystem::filesystem_error&) {
    refused_ = true;
  }
}

void RowLog::read(std::span<const std::size_t> numbers,
                  const std::function<void(std::size_t, const std::byte*)>& take) const {
  std::vector<std::size_t> in_file;
  {
    const std::scoped_lock alone(mutex_);
    for (std::size_t i = 0; i < numbers.size(); ++i) {
      const std::size_t page = numbers[i] / page_records_;
      if (page < spilled_) {
        in_file.push_back(i);
      } else {
        take(i, &pages_[page - spilled_][numbers[i] % page_records_ * record_bytes_]);
      }
    }
  }
  if (in_file.empty()) return;
  Buffer<std::byte> records(in_file.size() * record_bytes_);
  std::vector<ScratchFile::Extent> extents;
  extents.reserve(in_file.size());
  for (const std::size_t i : in_file) {
    extents.push_back(
        {numbers[i] * record_bytes_, record_bytes_, &records[extents.size() * record_bytes_]});
  }
  file_.value().read(extents);
  for (std::size_t at = 0; at < in_file.size(); ++at) take(in_file[at], extents[at].memory);
}

}  // namespace keyrow
