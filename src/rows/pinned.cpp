// Records in pinned main memory. It cannot move or be extended, so they lie in pages.
#include <cstring>

#include "rows/backing.h"

namespace keyrow {
namespace {

constexpr std::size_t largest_page = std::size_t{256} << 10;

class Pinned final : public Backing {
 public:
  explicit Pinned(const RecordLayout& records)
      : Backing(records), page_bits_(std::bit_width((largest_page / records.bytes) | 1U) - 1) {}

  [[nodiscard]] std::size_t nbytes() const override { return pages_.size() * page_bytes(); }

  void reserve(Queue& queue, std::size_t end) override {
    const std::size_t count = ((end - 1) >> page_bits_) + 1;
    if (count <= pages_.size()) return;
    const Block block = queue.allocate_mirror((count - pages_.size()) * page_bytes());
    std::vector<std::byte*> pages = pages_;
    for (std::size_t at = 0; at < block.size; at += page_bytes()) pages.push_back(block.data + at);
    queue.submit();
    const auto table = std::as_bytes(std::span(pages));
    queue.grow(table_, table.size(), 2 * table.size());
    queue.transfer(table.data(), std::span(table_.data, table.size()));
    blocks_.push_back(block);
    pages_ = std::move(pages);
  }

  [[nodiscard]] std::optional<RecordsView> mapped() const override {
    return RecordsView{layout.bytes, table_.as<std::byte*>(), page_bits_};
  }

  [[nodiscard]] bool holds(Slot slot) const override { return slot >> page_bits_ < pages_.size(); }

  void read(std::span<const Slot> slots, std::byte* records) const override {
    each(slots, [&](std::size_t at, const std::byte* own) {
      std::memcpy(records + at, own, layout.bytes);
    });
  }

  void write(std::span<const Slot> slots, const std::byte* records) override {
    each(slots,
         [&](std::size_t at, std::byte* own) { std::memcpy(own, records + at, layout.bytes); });
  }

 private:
  [[nodiscard]] std::size_t page_bytes() const { return layout.bytes << page_bits_; }

  void each(std::span<const Slot> slots, const auto& copy) const {
    const RecordsView own{layout.bytes, pages_.data(), page_bits_};
    for (std::size_t i = 0; i < slots.size(); ++i) {
      if (slots[i] != absent_slot && holds(slots[i])) copy(i * layout.bytes, own.at(slots[i], i));
    }
  }

  unsigned page_bits_;
  std::vector<Block> blocks_;
  std::vector<std::byte*> pages_;
  Block table_;  // A copy of `pages_` on the device.
};

}  // namespace

std::unique_ptr<Backing> make_pinned(const RecordLayout& layout) {
  return std::make_unique<Pinned>(layout);
}

}  // namespace keyrow
