// The messages between shards. They are 32-bit words, with a part for each rank and table.
#pragma once

#include "keyrow/exchange.h"
#include "pipeline/queue.h"

namespace keyrow {

// What an owner's slots meant when it served them, as in Probe::Record. No table has numbering 0,
// so that stands for a failure.
struct Stamp {
  std::uint64_t numbering;
  std::uint64_t epoch;
};

// Describes a part of a message of gradients.
struct GradientHead {
  std::uint32_t table;
  std::uint32_t count;
  Stamp stamp;
};

template <class Record>
inline constexpr std::size_t words_in = sizeof(Record) / sizeof(float);

// Rows, or their gradients, and then a slot for each.
struct RowsPart {
  std::size_t count;
  std::size_t dim;
  Dtype dtype;

  [[nodiscard]] std::size_t slots_at() const {
    return ((count * dim * size_of(dtype)) + sizeof(float) - 1) / sizeof(float);
  }
  [[nodiscard]] std::size_t end() const { return slots_at() + count; }
};

// Each part starts at 16 bytes, so that a GPU can move its rows in wide accesses.
constexpr std::size_t padded(std::size_t words) { return (words + 3) / 4 * 4; }

inline std::uint32_t* as_words(void* memory) { return static_cast<std::uint32_t*>(memory); }
inline const std::uint32_t* as_words(const void* memory) {
  return static_cast<const std::uint32_t*>(memory);
}

// Where each rank's part of each table lies in a message.
class Layout {
 public:
  struct Part {
    std::size_t table;
    std::size_t rank;
    std::size_t count;
    std::size_t first_key;  // Among those of the table.
    std::size_t first_word;
  };

  // `counts` is [ranks, tables], and size_of(table, keys) gives the words of a part.
  Layout(std::span<const std::int64_t> counts, std::size_t tables, const auto& size_of)
      : keys_(tables), sizes_(counts.size() / tables) {
    parts_.reserve(counts.size());
    for (std::size_t i = 0; i < counts.size(); ++i) {
      const auto count = static_cast<std::size_t>(counts[i]);
      const std::size_t table = i % tables;
      const std::size_t size = padded(size_of(table, count));
      parts_.push_back({table, i / tables, count, keys_[table], words_});
      keys_[table] += count;
      sizes_[i / tables] += size;
      words_ += size;
    }
  }

  [[nodiscard]] std::size_t words() const { return words_; }
  [[nodiscard]] std::span<const Part> parts() const { return parts_; }
  [[nodiscard]] std::size_t keys_of(std::size_t table) const { return keys_[table]; }
  [[nodiscard]] const std::vector<std::size_t>& sizes() const { return sizes_; }

  [[nodiscard]] Message allocate(Queue& queue) const {
    const Block block = queue.allocate(words_ * sizeof(float));
    return {.words = {block.as<float>(), words_}, .owner = block.owner, .sent = sizes_};
  }

 private:
  std::vector<Part> parts_;
  std::vector<std::size_t> keys_;
  std::vector<std::size_t> sizes_;
  std::size_t words_ = 0;
};

}  // namespace keyrow
