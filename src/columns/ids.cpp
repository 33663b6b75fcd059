#include "columns/ids.h"

#include <cmath>
#include <limits>
#include <utility>

#include "keyrow/table.h"
#include "runtime/error.h"

namespace keyrow::columns {
namespace {

using KeyAt = Key(const Buffers&, std::int64_t width, std::int64_t i);

template <class T>
Key integer_key(const Buffers& buffers, std::int64_t, std::int64_t i) {
  return static_cast<Key>(buffers.at<T>(1, i));
}

Key boolean_key(const Buffers& buffers, std::int64_t, std::int64_t i) {
  return buffers.bit(1, i) ? 1 : 0;
}

// pandas turns a column of integers into floats when it has blanks.
template <class T>
Key float_key(const Buffers& buffers, std::int64_t, std::int64_t i) {
  constexpr int digits = std::numeric_limits<T>::digits;
  const T value = buffers.at<T>(1, i);
  if (std::abs(value) >= static_cast<T>(1ULL << unsigned{digits}) || value != std::trunc(value)) {
    fail(
        "column has the float {}, and only whole floats below 2^{} are exact IDs. Read the column "
        "as integers or as text",
        value, digits);
  }
  return static_cast<Key>(value);
}

Key bytes_key(const char* bytes, std::int64_t size) {
  return hash_string({bytes, static_cast<std::size_t>(size)});
}

template <class Offset>
Key text_key(const Buffers& buffers, std::int64_t, std::int64_t i) {
  const auto begin = buffers.at<Offset>(1, i);
  return bytes_key(buffers.bytes(2) + begin, buffers.at<Offset>(1, i + 1) - begin);
}

Key text_view_key(const Buffers& buffers, std::int64_t, std::int64_t i) {
  struct View {
    std::int32_t size, prefix, buffer, offset;
  };
  constexpr int most_inline = 12;  // Text this short follows its size.
  const auto view = buffers.at<View>(1, i);
  return bytes_key(view.size <= most_inline
                       ? buffers.address(1, i, sizeof(View)) + sizeof(view.size)
                       : buffers.bytes(2 + view.buffer) + view.offset,
                   view.size);
}

Key fixed_bytes_key(const Buffers& buffers, std::int64_t width, std::int64_t i) {
  return bytes_key(buffers.address(1, i, width), width);
}

template <KeyAt key_at>
void read_keys(const Buffers& buffers, std::int64_t width, Extent extent, Key* out) {
  for (std::int64_t i = extent.begin; i < extent.end; ++i) *out++ = key_at(buffers, width, i);
}

using ReadKeys = decltype(&read_keys<boolean_key>);

constexpr std::pair<std::string_view, ReadKeys> key_readers[] = {
    {"n", nullptr},
    {"b", read_keys<boolean_key>},
    {"c", read_keys<integer_key<std::int8_t>>},
    {"C", read_keys<integer_key<std::uint8_t>>},
    {"s", read_keys<integer_key<std::int16_t>>},
    {"S", read_keys<integer_key<std::uint16_t>>},
    {"i", read_keys<integer_key<std::int32_t>>},
    {"I", read_keys<integer_key<std::uint32_t>>},
    {"l", read_keys<integer_key<std::int64_t>>},
    {"L", read_keys<integer_key<std::int64_t>>},
    {"f", read_keys<float_key<float>>},
    {"g", read_keys<float_key<double>>},
    {"u", read_keys<text_key<std::int32_t>>},
    {"z", read_keys<text_key<std::int32_t>>},
    {"U", read_keys<text_key<std::int64_t>>},
    {"Z", read_keys<text_key<std::int64_t>>},
    {"vu", read_keys<text_view_key>},
    {"vz", read_keys<text_view_key>},
    {"w:", read_keys<fixed_bytes_key>},
};

ReadKeys key_reader(std::string_view format) {
  for (const auto& [start, reader] : key_readers) {
    if (format.starts_with(start)) return reader;
  }
  if (format == "+s") fail("column is a table or a struct; pass one of its columns");
  const char* const kind = format.starts_with('t')   ? "dates or times"
                           : format.starts_with('d') ? "decimals"
                           : format.starts_with('+') ? "a nested type"
                                                     : "another type";
  fail(
      "column must hold integers, text or categories, or lists of those, but has {} (Arrow's "
      "format \"{}\"). Cast it to one of them",
      kind, format);
}

}  // namespace

void check_ids(const ArrowSchema& schema) {
  key_reader(schema.format);
  if (schema.dictionary != nullptr) check_ids(*schema.dictionary);
}

Ids::Ids(const ArrowSchema& schema, const ArrowArray& array, std::int64_t wanted)
    : format_(schema.format), buffers_(array), read_(key_reader(format_)) {
  if (format_.starts_with("w:")) width_ = fixed_size(format_);
  has_other_missing_ = format_ == "n" || format_ == "f" || format_ == "g";
  if (schema.dictionary != nullptr) {
    categories_ = std::make_unique<Ids>(*schema.dictionary, *array.dictionary, wanted);
    category_count_ = array.dictionary->length;
    has_other_missing_ = categories_->may_be_missing();
    if (!has_other_missing_ && category_count_ <= wanted) {
      category_keys_ = Buffer<Key>(static_cast<std::size_t>(category_count_));
      categories_->write({0, category_count_}, category_keys_.data());
    }
  }
  may_be_missing_ = has_other_missing_ || buffers_.has_nulls();
}

bool Ids::is_other_missing(std::int64_t i) const {
  if (format_ == "n" || buffers_.is_null(i)) return true;
  if (categories_) {
    Key code = 0;
    read_(buffers_, width_, {i, i + 1}, &code);
    return categories_->is_missing(checked_code(code));
  }
  return std::isnan(format_ == "f" ? buffers_.at<float>(1, i) : buffers_.at<double>(1, i));
}

std::int64_t Ids::checked_code(std::int64_t code) const {
  if (code < 0 || code >= category_count_) {
    fail("column is damaged: it has the code {} and {} categories", code, category_count_);
  }
  return code;
}

Key* Ids::write(Extent extent, Key* out) const {
  if (extent.begin == extent.end) return out;
  read_(buffers_, width_, extent, out);
  Key* const end = out + (extent.end - extent.begin);
  for (Key* key = out; categories_ && key != end; ++key) {
    const std::int64_t code = checked_code(*key);
    if (category_keys_.empty()) {
      categories_->write({code, code + 1}, key);
    } else {
      *key = category_keys_[static_cast<std::size_t>(code)];
    }
  }
  return end;
}

const Key* Ids::in_place() const {
  if (categories_ || (format_ != "l" && format_ != "L")) return nullptr;
  const char* const first = buffers_.address(1, 0, sizeof(Key));
  const bool aligned = reinterpret_cast<std::uintptr_t>(first) % alignof(Key) == 0;
  return aligned ? reinterpret_cast<const Key*>(first) : nullptr;
}

}  // namespace keyrow::columns
