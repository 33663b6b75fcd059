// The keys of a flat Arrow array of IDs.
#pragma once

#include <charconv>
#include <cstring>
#include <memory>
#include <string_view>

#include "columns/arrow.h"
#include "keyrow/buffer.h"
#include "keyrow/options.h"

namespace keyrow::columns {

// The elements from `begin` up to `end`.
struct Extent {
  std::int64_t begin = 0;
  std::int64_t end = 0;
};

// An array's buffers by element. Arrow does not promise that they are aligned.
class Buffers {
 public:
  explicit Buffers(const ArrowArray& array) : array_(&array) {}

  [[nodiscard]] const char* bytes(std::int64_t buffer) const {
    return static_cast<const char*>(array_->buffers[buffer]);
  }
  [[nodiscard]] const char* address(int buffer, std::int64_t i, std::int64_t width) const {
    return bytes(buffer) + (array_->offset + i) * width;
  }
  template <class T>
  [[nodiscard]] T at(int buffer, std::int64_t i) const {
    T value;
    std::memcpy(&value, address(buffer, i, sizeof(T)), sizeof(T));
    return value;
  }
  [[nodiscard]] bool bit(int buffer, std::int64_t i) const {
    const auto place = static_cast<std::uint64_t>(array_->offset + i);
    return ((static_cast<unsigned>(bytes(buffer)[place / 8]) >> (place % 8)) & 1U) != 0;
  }
  [[nodiscard]] bool has_nulls() const { return array_->null_count != 0 && bytes(0) != nullptr; }
  [[nodiscard]] bool is_null(std::int64_t i) const { return has_nulls() && !bit(0, i); }

 private:
  const ArrowArray* array_;
};

// The number in a format such as "w:16".
inline std::int64_t fixed_size(std::string_view format) {
  const std::string_view digits = format.substr(format.find(':') + 1);
  std::int64_t size = 0;
  std::from_chars(digits.begin(), digits.end(), size);
  return size;
}

// Throws unless Ids can read arrays of this type.
void check_ids(const ArrowSchema& schema);

class Ids {
 public:
  // About `wanted` keys will be read.
  Ids(const ArrowSchema& schema, const ArrowArray& array, std::int64_t wanted);

  [[nodiscard]] bool may_be_missing() const { return may_be_missing_; }
  [[nodiscard]] bool is_missing(std::int64_t i) const {
    return has_other_missing_ ? is_other_missing(i) : buffers_.is_null(i);
  }

  // Writes the keys of elements of which none is missing, and returns the end of those keys.
  Key* write(Extent extent, Key* out) const;

  // The array's own memory if that holds the keys, and else null.
  [[nodiscard]] const Key* in_place() const;

 private:
  // Beside nulls: a NaN, an element of the null type, or a category that is missing itself.
  [[nodiscard]] bool is_other_missing(std::int64_t i) const;
  [[nodiscard]] std::int64_t checked_code(std::int64_t code) const;

  std::string_view format_;
  Buffers buffers_;
  void (*read_)(const Buffers&, std::int64_t width, Extent, Key*);
  std::int64_t width_ = 0;  // Of bytes with a fixed size.
  bool has_other_missing_ = false;
  bool may_be_missing_ = false;

  std::unique_ptr<Ids> categories_;
  std::int64_t category_count_ = 0;
  Buffer<Key> category_keys_;  // Empty unless working all of them out beforehand is less work.
};

}  // namespace keyrow::columns
