#include "pipeline/records.h"

#include <cstring>

#include "table/settings.h"

namespace keyrow::pipeline {
namespace {

constexpr std::size_t records_bytes = std::size_t{4} << 20;  // That are in memory at a time.

RecordLayout layout_of(const std::array<RowArray, 2>& arrays) {
  return {arrays[0].row_bytes(), arrays[1].row_bytes()};
}

// Calls visit(first, count, records) for pieces of a list, with room for their records.
void in_pieces(std::size_t size, std::size_t record_bytes, const auto& visit) {
  const std::size_t most = std::min((records_bytes / record_bytes) + 1, size);
  Buffer<std::byte> records(most * record_bytes);
  for (std::size_t at = 0; at < size; at += most)
    visit(at, std::min(most, size - at), records.data());
}

// Copies the arrays that both sides have. `to_rows` is as in Copy.
void copy_arrays(const Store& store, std::size_t count, const Arrays& from, const Arrays& to,
                 const std::uint32_t* to_rows = nullptr) {
  on_device({}, [&](Queue& queue) {
    queue.launch<Move>([&](const auto& add) {
      for (const std::size_t array : {0, 1}) {
        const std::size_t width = store.arrays[array].width;
        if (from[array].data != nullptr && to[array].data != nullptr && width != 0)
          add(Copy{{count}, width, from[array], nullptr, to[array], to_rows});
      }
    });
  });
}

}  // namespace

std::unique_ptr<Backing> make_backing(std::size_t dim, const TableOptions& options) {
  const RecordLayout layout = layout_of(arrays_for(dim, options));
  return options.spill.empty() ? make_pinned(layout) : make_spill(options.spill, layout);
}

Arrays arrays_in(std::byte* records, std::size_t dim, const TableOptions& options) {
  const auto arrays = arrays_for(dim, options);
  const RecordLayout layout = layout_of(arrays);
  const auto part = [&](std::size_t array) {
    const Dtype dtype = arrays[array].dtype;
    return Target{records + layout.offsets[array], layout.bytes / size_of(dtype), dtype};
  };
  return {part(0), part(1)};
}

void read_records(const Store& store, std::span<const Slot> slots, std::span<const Frame> frames,
                  const Arrays& out) {
  const Backing& backing = *store.cache->backing;
  std::vector<Slot> wanted;
  std::vector<std::uint32_t> positions;
  for (std::uint32_t i = 0; i < slots.size(); ++i) {
    if (slots[i] < first_slot || frames[i] != no_frame) continue;
    wanted.push_back(slots[i]);
    positions.push_back(i);
  }
  in_pieces(wanted.size(), backing.layout.bytes, [&](auto at, auto count, std::byte* records) {
    backing.read(std::span(wanted).subspan(at, count), records);
    copy_arrays(store, count, arrays_in(records, store.dim, store.options), out, &positions[at]);
  });
}

void write_records(Store& store, std::span<const Slot> slots, const Arrays& rows) {
  Backing& backing = *store.cache->backing;
  on_device(store.options.device,
            [&](Queue& queue) { backing.reserve(queue, store.keys.capacity()); });
  in_pieces(slots.size(), backing.layout.bytes, [&](auto at, auto count, std::byte* records) {
    std::memset(records, 0, count * backing.layout.bytes);
    copy_arrays(store, count, {rows[0].from_row(at), rows[1].from_row(at)},
                arrays_in(records, store.dim, store.options));
    backing.write(slots.subspan(at, count), records);
  });
}

std::unique_ptr<Backing> rewritten(Queue& queue, const Store& store, const Rewrite& rewrite) {
  const Backing& old = *store.cache->backing;
  const auto& [options, keeps_state, renumbered, edit] = rewrite;
  queue.submit();
  const std::size_t size =
      renumbered ? renumbered->size() : store.keys.counts(queue).end() - first_slot;
  auto fresh = make_backing(store.dim, options);
  fresh->reserve(queue, renumbered ? first_slot + size : store.keys.capacity());

  const std::size_t bytes = fresh->layout.bytes;
  const std::size_t kept = keeps_state ? bytes : old.layout.offsets[1];
  std::vector<Slot> from;
  std::vector<Slot> to;
  in_pieces(size, old.layout.bytes + bytes, [&](auto at, auto count, std::byte* records) {
    from.clear();
    to.clear();
    for (auto slot = static_cast<Slot>(first_slot + at); slot < first_slot + at + count; ++slot) {
      const Slot before = renumbered ? (*renumbered)[slot - first_slot] : slot;
      if (!old.holds(before)) continue;
      from.push_back(before);
      to.push_back(slot);
    }
    std::byte* const olds = records + (count * bytes);
    old.read(from, olds);
    std::memset(records, 0, to.size() * bytes);
    for (std::size_t i = 0; i < to.size(); ++i)
      std::memcpy(records + (i * bytes), olds + (i * old.layout.bytes), kept);
    if (edit) edit(from, arrays_in(records, store.dim, options));
    fresh->write(to, records);
  });
  return fresh;
}

}  // namespace keyrow::pipeline
