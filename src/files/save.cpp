// Streams a table, or what changed in it, to a file, while other threads train on.
#include <thread>

#include "files/writer.h"
#include "pipeline/snapshot.h"
#include "table/core.h"
#include "table/fields.h"

namespace keyrow {
namespace checkpoint {
namespace {

constexpr std::size_t window = 8192;  // The records that are read at a time.

using Reading = std::shared_lock<RwLock>;

// The slots of a map that go into the file: all, or those changed or used after a clock.
struct Selection {
  RwLock& table_lock;
  std::size_t end;
  std::function<void(std::size_t first, std::span<SlotInfo> out)> read;
  std::optional<std::uint64_t> since;

  // Calls visit(slot, info) for those from `first` up to `last`. It takes the lock for each window,
  // and keeps it after the last.
  void each(std::size_t first, std::size_t last, Reading& lock, const auto& visit) const {
    Buffer<SlotInfo> room(std::min(window, last - first));
    while (first < last) {
      const auto infos = std::span(room).first(std::min(window, last - first));
      if (lock) lock.unlock();
      lock.lock();
      read(first, infos);
      for (const SlotInfo& info : infos) {
        const auto slot = static_cast<Slot>(first++);
        if (info.live && (!since || has_changed(info, checkpoints) || info.last_use > *since))
          visit(slot, info);
      }
    }
  }

  [[nodiscard]] std::size_t size() const {
    std::size_t count = 0;
    Reading lock(table_lock, std::defer_lock);
    each(0, end, lock, [&](Slot, const SlotInfo&) { ++count; });
    return count;
  }

  // The first slot of each block, and then the end.
  [[nodiscard]] std::vector<std::size_t> blocks(std::size_t block_rows) const {
    std::vector<std::size_t> firsts;
    std::size_t seen = 0;
    Reading lock(table_lock, std::defer_lock);
    each(0, end, lock, [&](Slot slot, const SlotInfo&) {
      if (seen++ == firsts.size() * block_rows) firsts.push_back(slot);
    });
    firsts.push_back(end);
    return firsts;
  }
};

// Holds a snapshot of the table for as long as it lasts.
class Saving {
 public:
  Saving(TableCore& core, const std::filesystem::path& path, bool delta)
      : core_(core), store_(*core.store), path_(path), delta_(delta) {
    const std::unique_lock writing(core.lock);
    if (is_quantised(store_.options.dtype)) {
      fail("a checkpoint cannot hold rows of {}; publish this table instead",
           name_of(store_.options.dtype));
    }
    store_.snapshot = snapshot_ = std::make_shared<Snapshot>(store_, absolute(path).parent_path());
  }
  Saving(const Saving&) = delete;
  Saving& operator=(const Saving&) = delete;

  ~Saving() {
    const std::unique_lock writing(core_.lock);
    store_.snapshot = nullptr;
    store_.keys.forget_snapshot();
    store_.waiting.forget_snapshot();
  }

  void write(const Progress& progress) {
    in_turns([&] {
      if (!snapshot_->take()) return false;
      writes_ = core_.writes;
      // So later deltas apply to a merged file too.
      if (!delta_ && core_.equals_last_file() && !core_.read_only) link_ = core_.chain.value().link;
      return true;
    });
    const Snapshot& moment = *snapshot_;
    const auto since = delta_ ? std::optional(core_.chain.value().clock) : std::nullopt;
    const auto read_rows = [&](std::size_t first, std::span<SlotInfo> out) {
      moment.read_infos(first, out);
    };
    const auto read_waiting = [&](std::size_t first, std::span<SlotInfo> out) {
      std::ranges::copy(moment.waiting.infos.subspan(first, out.size()), out.begin());
    };
    const Selection rows{core_.lock, moment.end(), read_rows, since};
    const Selection waiting{core_.lock, moment.waiting.infos.size(), read_waiting, since};
    CheckpointInfo info{.link = link_,
                        .dim = core_.dim,
                        .options = moment.options,
                        .step_count = moment.status.steps,
                        .clock = moment.status.clock,
                        .keys_seen = moment.status.keys_seen,
                        .rows = delta_ ? rows.size() : moment.size(),
                        .waiting = waiting.size()};
    if (delta_) {
      follow(info, core_.chain.value().link);
      info.erased = moment.erased.size();
      info.erased_waiting = moment.waiting.erased.size();
    }

    Writer writer(path_, info, progress);
    write_map(writer, keys, rows);
    write_map(writer, waiting_keys, waiting);
    writer.write_whole(erased_keys, std::as_bytes(std::span(moment.erased)));
    writer.write_whole(erased_waiting_keys, std::as_bytes(moment.waiting.erased));
    link_ = writer.finish();
  }

  void join_chain() {
    in_turns([&] {
      const bool done = snapshot_->adopt();
      core_.chain.reset();
      if (done) core_.chain = {link_, snapshot_->status.clock, snapshot_->status.steps, writes_};
      return done;
    });
  }

 private:
  // Calls `finishes` as a writer until it returns true. The lock is not fair, so without a pause
  // no other thread would get it in between.
  void in_turns(const auto& finishes) {
    for (std::unique_lock writing(core_.lock); !finishes(); writing.lock()) {
      writing.unlock();
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
  }

  // `first` is keys or waiting_keys, which counters and last_use follow.
  void write_map(Writer& writer, Column first, const Selection& selection) {
    const std::size_t block_rows = writer.tensor(first).block_rows;
    const std::vector<std::size_t> firsts = selection.blocks(block_rows);
    std::mutex mutex;
    std::vector<bool> done(firsts.size());
    std::size_t first_undone = 0;

    const auto write_block = [&](std::size_t block, Blocks::Scratch& scratch) {
      Buffer<SlotInfo> infos(std::min(block_rows, firsts[block + 1] - firsts[block]));
      std::size_t count = 0;
      // A trainer may get a turn each time that the lock is let go, so the rows are copied under
      // the hold that read the block's last keys.
      Reading lock(core_.lock, std::defer_lock);
      selection.each(firsts[block], firsts[block + 1], lock, [&](Slot slot, const SlotInfo& info) {
        if (count == infos.size()) return;  // Only replays of a graph can get past the snapshot.
        scratch.rows[count] = slot;
        infos[count++] = info;
      });
      const auto field = [&](int column, auto read) {
        const std::span out(reinterpret_cast<decltype(read(SlotInfo{}))*>(scratch.bytes.data()),
                            count);
        std::ranges::transform(std::span(infos).first(count), out.begin(), read);
        return writer.write(static_cast<Column>(column), block, std::as_bytes(out));
      };
      std::size_t bytes = 0;
      if (first == keys) {
        const std::span slots(scratch.rows.data(), count);
        const std::span own_values(scratch.bytes.data(), count * writer.tensor(values).row_bytes());
        Buffer<std::byte> own_state(count * writer.tensor(state).row_bytes());
        snapshot_->read_rows(slots, {own_values, own_state}, [&] { lock.unlock(); });
        bytes = writer.write(values, block, own_values) + writer.write(state, block, own_state);
      } else {
        lock.unlock();
      }
      bytes += field(first, [](const SlotInfo& info) { return info.key; });
      bytes += field(first + 1, [](const SlotInfo& info) { return info.counter; });
      bytes += field(first + 2, [](const SlotInfo& info) { return info.last_use; });
      if (first != keys) return bytes;
      bytes += field(filter_flags,
                     [](const SlotInfo& info) { return static_cast<std::uint8_t>(info.filtered); });

      std::unique_lock alone(mutex);
      done[block] = true;
      while (done[first_undone]) ++first_undone;
      const std::size_t passed = firsts[first_undone];
      alone.unlock();
      snapshot_->release(passed);
      return bytes;
    };
    writer.blocks().each(firsts.size() - 1, write_block,
                         block_bytes + ((block_rows + window) * sizeof(SlotInfo)));
  }

  TableCore& core_;
  Store& store_;
  const std::filesystem::path& path_;
  bool delta_;
  std::uint64_t writes_ = 0;
  Link link_;
  std::shared_ptr<Snapshot> snapshot_;
};

}  // namespace
}  // namespace checkpoint

void Table::save(const std::filesystem::path& path, const SaveOptions& options) {
  const auto alone = core_->lock.exclude_saves();
  checkpoint::Saving saving(*core_, path, false);
  saving.write(options.progress);
  if (!options.backup && !core_->read_only) saving.join_chain();
}

void Table::save_delta(const std::filesystem::path& path, const Progress& progress) {
  const auto alone = core_->lock.exclude_saves();
  core_->check_writable();
  if (!core_->chain) fail<std::logic_error>("a delta needs a base: call save first");
  checkpoint::check_delta_target(path, core_->chain->link);
  checkpoint::Saving saving(*core_, path, true);
  saving.write(progress);
  saving.join_chain();
}

}  // namespace keyrow
