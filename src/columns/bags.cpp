// Groups a column's IDs by row. One pass counts each row's keys, and then threads write them.
#include <vector>

#include "columns/ids.h"
#include "keyrow/columns.h"
#include "runtime/error.h"
#include "runtime/parallel.h"

namespace keyrow {
namespace columns {
namespace {

// How a row finds its elements.
enum class Nesting : std::uint8_t {
  none,
  list,
  large_list,
  list_view,
  large_list_view,
  fixed_list
};

Nesting nesting_of(std::string_view format) {
  if (format == "+l") return Nesting::list;
  if (format == "+L") return Nesting::large_list;
  if (format == "+vl") return Nesting::list_view;
  if (format == "+vL") return Nesting::large_list_view;
  return format.starts_with("+w:") ? Nesting::fixed_list : Nesting::none;
}

// The part of a schema or an array that holds the IDs.
template <class Node>
const Node* ids_of(const Node* node, Nesting nesting) {
  return nesting == Nesting::none ? node : node->children[0];
}

class Chunk {
 public:
  Chunk(const ArrowSchema& schema, const ArrowArray& array)
      : array_(&array),
        buffers_(array),
        nesting_(nesting_of(schema.format)),
        list_size_(nesting_ == Nesting::fixed_list ? fixed_size(schema.format) : 0),
        elements_(ids_of(&array, nesting_)->length),
        ids_(*ids_of(&schema, nesting_), *ids_of(&array, nesting_), array.length) {}

  [[nodiscard]] std::int64_t rows() const { return array_->length; }

  // Fills in the offsets that follow offsets[0].
  void count(std::int64_t* offsets) const {
    std::int64_t total = offsets[0];
    for (std::int64_t row = 0; row < rows(); ++row) {
      each_extent(row, [&](Extent extent) { total += extent.end - extent.begin; });
      offsets[row + 1] = total;
    }
  }

  void write(Extent rows, Key* out) const {
    each_run(rows, [&](Extent run) { out = ids_.write(run, out); });
  }

  // The keys where they lie, if they are one run of 64-bit integers.
  [[nodiscard]] const Key* in_place() const {
    const Key* const keys = ids_.in_place();
    if (keys == nullptr || (nesting_ == Nesting::none && !ids_.may_be_missing())) return keys;
    std::int64_t runs = 0;
    std::int64_t begin = 0;
    each_run({0, rows()}, [&](Extent run) {
      ++runs;
      begin = run.begin;
    });
    return runs == 1 ? keys + begin : nullptr;
  }

 private:
  template <class Offset>
  [[nodiscard]] Extent list_extent(std::int64_t row) const {
    return {buffers_.at<Offset>(1, row), buffers_.at<Offset>(1, row + 1)};
  }

  template <class Offset>
  [[nodiscard]] Extent view_extent(std::int64_t row) const {
    const auto begin = buffers_.at<Offset>(1, row);
    return {begin, std::int64_t{begin} + buffers_.at<Offset>(2, row)};
  }

  [[nodiscard]] Extent extent_of(std::int64_t row) const {
    switch (nesting_) {
      case Nesting::none:
        return {row, row + 1};
      case Nesting::list:
        return list_extent<std::int32_t>(row);
      case Nesting::large_list:
        return list_extent<std::int64_t>(row);
      case Nesting::list_view:
        return view_extent<std::int32_t>(row);
      case Nesting::large_list_view:
        return view_extent<std::int64_t>(row);
      case Nesting::fixed_list:
        break;
    }
    return {(array_->offset + row) * list_size_, (array_->offset + row + 1) * list_size_};
  }

  // Visits the row's elements that are not missing.
  template <class Visit>
  void each_extent(std::int64_t row, const Visit& visit) const {
    if (nesting_ != Nesting::none && buffers_.is_null(row)) return;
    const auto [begin, end] = extent_of(row);
    if (begin < 0 || begin > end || end > elements_) {
      fail("column is damaged: a list runs from {} to {} among {} values", begin, end, elements_);
    }
    if (!ids_.may_be_missing()) {
      if (begin != end) visit(Extent{begin, end});
      return;
    }
    for (std::int64_t i = begin; i < end; ++i) {
      if (!ids_.is_missing(i)) visit(Extent{i, i + 1});
    }
  }

  // Joins the extents that follow each other, so that the loop for one type of ID runs long.
  template <class Visit>
  void each_run(Extent rows, const Visit& visit) const {
    Extent run;
    for (std::int64_t row = rows.begin; row < rows.end; ++row) {
      each_extent(row, [&](Extent next) {
        if (next.begin != run.end) {
          if (run.begin != run.end) visit(run);
          run.begin = next.begin;
        }
        run.end = next.end;
      });
    }
    if (run.begin != run.end) visit(run);
  }

  const ArrowArray* array_;
  Buffers buffers_;
  Nesting nesting_;
  std::int64_t list_size_;
  std::int64_t elements_;
  Ids ids_;
};

// Some rows of a chunk, for one thread to write.
struct WriteTask {
  const Chunk* chunk;
  Extent rows;
  std::int64_t first_key;
};

constexpr std::int64_t rows_per_task = 1 << 13;
constexpr std::size_t keys_per_thread = 1 << 14;

}  // namespace
}  // namespace columns

Bags to_bags(const ArrowSchema& schema, std::span<const ArrowArray* const> chunks) {
  using namespace columns;
  check_ids(*ids_of(&schema, nesting_of(schema.format)));
  std::vector<Chunk> parts;
  std::size_t rows = 0;
  for (const ArrowArray* array : chunks) {
    if (array->length != 0) parts.emplace_back(schema, *array);
    rows += static_cast<std::size_t>(array->length);
  }

  Bags bags{.offsets = Buffer<std::int64_t>(rows + 1)};
  std::vector<WriteTask> tasks;
  std::int64_t* offsets = bags.offsets.data();
  offsets[0] = 0;
  for (const Chunk& chunk : parts) {
    chunk.count(offsets);
    for (std::int64_t row = 0; row < chunk.rows(); row += rows_per_task) {
      tasks.push_back({&chunk, {row, std::min(row + rows_per_task, chunk.rows())}, offsets[row]});
    }
    offsets += chunk.rows();
  }

  const auto count = static_cast<std::size_t>(bags.offsets[rows]);
  if (count == 0) return bags;
  if (const Key* const keys = parts.size() == 1 ? parts[0].in_place() : nullptr) {
    bags.keys = {keys, count};
    return bags;
  }
  bags.storage = Buffer<Key>(count);
  bags.keys = bags.storage;
  parallel_fallible(tasks.size(), range_count(count, keys_per_thread), [&](std::size_t i, auto) {
    tasks[i].chunk->write(tasks[i].rows, bags.storage.data() + tasks[i].first_key);
  });
  return bags;
}

}  // namespace keyrow
