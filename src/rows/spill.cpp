// Records on disk. Each that is written goes to a free place, and only then gives up its old one,
// so a failed write loses nothing.
//
// Places come in chunks. A write reads a chunk that is mostly free, plugs its holes, and writes it
// back. So writes are long however small a record is, and no record is ever moved to clean up.
#include <unistd.h>

#include <cstring>
#include <deque>
#include <future>

#include "rows/backing.h"
#include "rows/scratch_file.h"
#include "runtime/error.h"
#include "runtime/pages.h"

namespace keyrow {
namespace {

using Place = std::uint32_t;  // Counted from 1.
using Extent = ScratchFile::Extent;

constexpr std::size_t usual_chunk = std::size_t{128} << 10;
constexpr std::size_t wave_bytes = std::size_t{8} << 20;  // What one batch of requests moves.
constexpr std::size_t widest_gap = std::size_t{4} << 10;  // That a read crosses.
constexpr std::size_t most_read_aheads = 3;

// A record in the file, and its number in the caller's array.
struct Request {
  Place place;
  std::uint32_t item;
};

// Whole sectors in aligned memory, for one batch of requests.
class Wave {
 public:
  Wave(std::size_t bytes, std::size_t sector) : sector_(sector), memory_(bytes + sector) {
    next_ = memory_.data() + (-reinterpret_cast<std::uintptr_t>(memory_.data()) % sector);
  }

  // Adds the bytes from `begin` to `end` of the file, and returns where the first is. Ranges must
  // ascend to share an extent.
  std::byte* add(std::size_t begin, std::size_t end, bool shares) {
    const std::size_t reach = extents.empty() ? 0 : extents.back().offset + extents.back().size;
    if (!shares || extents.empty() || begin >= reach + widest_gap ||
        extents.back().size >= usual_chunk) {
      extents.push_back({begin / sector_ * sector_, 0, next_});
    }
    Extent& last = extents.back();
    last.size = ((end + sector_ - 1) / sector_ * sector_) - last.offset;
    next_ = last.memory + last.size;
    return last.memory + (begin - last.offset);
  }

  // The most that so many bytes add.
  static std::size_t room_for(std::size_t bytes, std::size_t sector) {
    return bytes + widest_gap + (2 * sector);
  }
  [[nodiscard]] bool takes(std::size_t bytes) const {
    return next_ + room_for(bytes, sector_) <= memory_.end();
  }

  std::vector<Extent> extents;

 private:
  std::size_t sector_;
  Buffer<std::byte> memory_;
  std::byte* next_;
};

// Records that a thread reads before they are needed.
struct ReadAhead {
  std::vector<Slot> slots;   // Ascending.
  std::vector<bool> wanted;  // Cleared once a record is used or out of date.
  std::size_t left;
  Buffer<std::byte> records;
  std::shared_future<bool> read;  // Whether that went well. It waits as it ends.

  [[nodiscard]] std::optional<std::size_t> find(Slot slot) const {
    const std::size_t at = std::ranges::lower_bound(slots, slot) - slots.begin();
    return at < slots.size() && slots[at] == slot && wanted[at] ? std::optional(at) : std::nullopt;
  }

  // Returns the record, or null.
  const std::byte* remove(Slot slot) {
    const auto at = find(slot);
    if (!at) return nullptr;
    wanted[*at] = false;
    --left;
    return &records[*at * (records.size() / slots.size())];
  }

  [[nodiscard]] bool is_done() const {
    return read.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  }
};

class Spill final : public Backing {
 public:
  Spill(const std::string& folder, const RecordLayout& records)
      : Backing(records),
        file_(folder, ScratchFile::Access::direct),
        chunk_places_(std::max(usual_chunk / records.bytes, 1UZ)),
        chunk_bytes_(((chunk_places_ * records.bytes) + file_.sector() - 1) / file_.sector() *
                     file_.sector()) {}

  ~Spill() override {
    if (getpid() == process_) return;
    for (auto& ahead : aheads_) std::ignore = ahead.release();  // A fork leaves its thread behind.
  }

  [[nodiscard]] std::size_t nbytes() const override {
    std::size_t bytes = places_.size() + (taken_.size() / 8) + std::span(loads_).size_bytes();
    for (const auto& ahead : aheads_) bytes += ahead->records.size();
    return bytes;
  }

  void check_usable() const override {
    if (getpid() == process_) return;
    fail<std::logic_error>(
        "a table with spill cannot be used in a forked child, which would share its parent's "
        "file; make or load the table in this process");
  }

  void reserve(Queue&, std::size_t end) override { places_.grow(end * sizeof(Place)); }

  [[nodiscard]] bool holds(Slot slot) const override {
    return slot < places_.size() / sizeof(Place) && place_of(slot) != 0;
  }

  void read(std::span<const Slot> slots, std::byte* records) const override {
    read_places(requests_for(slots), records);
  }

  void write(std::span<const Slot> slots, const std::byte* records) override {
    std::vector<Request> all;
    for (std::uint32_t i = 0; i < slots.size(); ++i) {
      if (slots[i] != absent_slot) all.push_back({0, i});
    }
    for (std::span rest(all); !rest.empty();) {
      const auto written = rest.first(plug_holes(rest, records));
      for (const auto& [place, item] : written) {
        for (const auto& ahead : aheads_) ahead->remove(slots[item]);
        mark(place, true);
        if (const Place old = std::exchange(place_of(slots[item]), place)) mark(old, false);
      }
      rest = rest.subspan(written.size());
    }
  }

  void read_ahead(std::span<const Slot> given) override {
    if (aheads_.size() == most_read_aheads) aheads_.pop_front();
    auto ahead = std::make_unique<ReadAhead>();
    for (const Slot slot : given) {
      if (std::ranges::none_of(aheads_, [&](const auto& each) { return !!each->find(slot); }))
        ahead->slots.push_back(slot);
    }
    if (ahead->slots.empty()) return;
    std::ranges::sort(ahead->slots);
    ahead->wanted.assign(ahead->left = ahead->slots.size(), true);
    ahead->records = Buffer<std::byte>(ahead->left * layout.bytes);
    ahead->read = std::async(std::launch::async, [this, requests = requests_for(ahead->slots),
                                                  to = ahead->records.data()]() mutable {
      try {
        read_places(std::move(requests), to);
        return true;
      } catch (const std::exception&) {  // The call that needs the rows will try again.
        return false;
      }
    });
    aheads_.push_back(std::move(ahead));
  }

  void fetch(std::span<const Slot> slots, std::byte* records) override {
    std::vector<Slot> rest(std::from_range, slots);
    for (const auto& ahead : aheads_) {
      // One that is for a later batch is not worth the wait.
      const auto is_in_it = [&](Slot slot) { return ahead->find(slot).has_value(); };
      if (!ahead->is_done() && 2UZ * std::ranges::count_if(rest, is_in_it) < ahead->left) continue;
      const bool good = ahead->read.get();
      for (std::size_t i = 0; i < rest.size(); ++i) {
        const std::byte* const record = ahead->remove(rest[i]);
        if (record == nullptr || !good) continue;
        std::memcpy(records + (i * layout.bytes), record, layout.bytes);
        rest[i] = absent_slot;
      }
    }
    std::erase_if(aheads_, [](const auto& ahead) { return ahead->left == 0; });
    read(rest, records);
  }

 private:
  [[nodiscard]] Place& place_of(Slot slot) const {
    return static_cast<Place*>(places_.data())[slot];
  }

  [[nodiscard]] std::size_t offset_of(Place place) const {
    return ((place - 1) / chunk_places_ * chunk_bytes_) +
           ((place - 1) % chunk_places_ * layout.bytes);
  }

  [[nodiscard]] Wave wave_for(std::size_t count, std::size_t bytes) const {
    const std::size_t each = Wave::room_for(bytes, file_.sector());
    return {std::min(count * each, wave_bytes), file_.sector()};
  }

  [[nodiscard]] std::vector<Request> requests_for(std::span<const Slot> slots) const {
    std::vector<Request> requests;
    for (std::uint32_t i = 0; i < slots.size(); ++i) {
      if (holds(slots[i])) requests.push_back({place_of(slots[i]), i});
    }
    return requests;
  }

  // It reads nothing of this object that changes.
  void read_places(std::vector<Request> requests, std::byte* records) const {
    std::ranges::sort(requests, {}, &Request::place);
    std::vector<const std::byte*> found;
    for (std::span rest(requests); !rest.empty(); rest = rest.subspan(found.size())) {
      Wave wave = wave_for(rest.size(), layout.bytes);
      for (found.clear(); found.size() < rest.size() && wave.takes(layout.bytes);) {
        const std::size_t offset = offset_of(rest[found.size()].place);
        found.push_back(wave.add(offset, offset + layout.bytes, true));
      }
      file_.read(wave.extents);
      for (std::size_t i = 0; i < found.size(); ++i)
        std::memcpy(records + (rest[i].item * layout.bytes), found[i], layout.bytes);
    }
  }

  // The file grows only while each chunk is fuller than this, which bounds it by three times its
  // records. A lower mark would give shorter writes and a longer file.
  [[nodiscard]] bool is_roomy(std::size_t chunk) const {
    return 3UZ * loads_[chunk] <= chunk_places_;
  }

  void mark(Place place, bool taken) {
    const std::size_t chunk = (place - 1) / chunk_places_;
    roomy_ -= std::size_t{is_roomy(chunk)};
    taken_[place - 1] = taken;
    taken ? ++loads_[chunk] : --loads_[chunk];
    roomy_ += std::size_t{is_roomy(chunk)};
  }

  // The next roomy chunk in turn, of which `used` were returned since a place was last marked.
  std::size_t next_chunk(std::size_t used) {
    if (used < roomy_) {
      do {
        sweep_ = (sweep_ + 1) % loads_.size();
      } while (!is_roomy(sweep_));
      return sweep_;
    }
    const std::size_t places = (loads_.size() + 1) * chunk_places_;
    if (places > std::numeric_limits<Place>::max())
      fail<std::length_error>("a spill file holds at most {} records; shard the table", places);
    file_.reserve((loads_.size() + 1) * chunk_bytes_);
    taken_.resize(places);
    loads_.push_back(0);
    ++roomy_;
    return loads_.size() - 1;
  }

  // Writes the first few records to free places, which their requests get. Returns how many.
  std::size_t plug_holes(std::span<Request> requests, const std::byte* records) {
    Wave wave = wave_for(1 + (2 * requests.size() / chunk_places_), chunk_bytes_);
    std::vector<Extent> in_use;
    std::vector<std::byte*> holes;
    while (holes.size() < requests.size() && wave.takes(chunk_bytes_)) {
      const std::size_t chunk = next_chunk(wave.extents.size());
      const std::size_t first = holes.size();
      std::size_t end = first;
      for (std::size_t at = chunk * chunk_places_;
           at < (chunk + 1) * chunk_places_ && end < requests.size(); ++at) {
        if (!taken_[at]) requests[end++].place = static_cast<Place>(at + 1);
      }
      const std::size_t begin = offset_of(requests[first].place);
      std::byte* const memory =
          wave.add(begin, offset_of(requests[end - 1].place) + layout.bytes, false);
      for (std::size_t i = first; i < end; ++i)
        holes.push_back(memory + (offset_of(requests[i].place) - begin));
      if (loads_[chunk] != 0) in_use.push_back(wave.extents.back());
    }
    file_.read(in_use);
    for (std::size_t i = 0; i < holes.size(); ++i)
      std::memcpy(holes[i], records + (requests[i].item * layout.bytes), layout.bytes);
    file_.write(wave.extents);
    return holes.size();
  }

  pid_t process_ = getpid();
  ScratchFile file_;
  const std::size_t chunk_places_;
  const std::size_t chunk_bytes_;
  Pages places_;                      // Of each slot, or 0.
  std::vector<bool> taken_;           // By place.
  std::vector<std::uint32_t> loads_;  // The places taken in each chunk.
  std::size_t roomy_ = 0;             // Chunks.
  std::size_t sweep_ = 0;
  std::deque<std::unique_ptr<ReadAhead>> aheads_;  // Last, since their threads use the file.
};

}  // namespace

std::unique_ptr<Backing> make_spill(const std::string& folder, const RecordLayout& layout) {
  return std::make_unique<Spill>(folder, layout);
}

}  // namespace keyrow
