// What a Table owns, and its gradients share.
#pragma once

#include <mutex>
#include <shared_mutex>

#include "pipeline/transfer.h"
#include "runtime/error.h"
#include "runtime/rw_lock.h"

namespace keyrow {

struct TableCore {
  // The last file that the table saved or loaded.
  struct LastFile {
    Link link;
    std::uint64_t clock;
    std::uint64_t steps;
    std::uint64_t writes;
  };

  TableCore(std::size_t width, const TableOptions& options)
      : dim(width),
        device(options.device),
        tiered(is_tiered(options)),
        store(make_store(width, options)) {}

  static std::uint64_t next_numbering();

  // Calls `change` under the lock.
  void write(const auto& change) {
    check_writable();
    const std::unique_lock writing(lock);
    change();
    note_write();
  }

  void note_write() { ++writes; }

  void join_chain(const Link& link) {
    const Status now = store->status();
    pipeline::mark_saved(*store);
    chain = {.link = link, .clock = now.clock, .steps = now.steps, .writes = writes};
  }

  [[nodiscard]] bool equals_last_file() const {
    const Status now = store->status();
    return chain && chain->writes == writes && chain->clock == now.clock &&
           chain->steps == now.steps;
  }

  void check_writable() const {
    if (read_only)
      fail<std::logic_error>("this table is read_only, as it was loaded or opened for serving");
  }

  void check_numbering(const char* name, std::uint64_t other) const {
    if (other == numbering) return;
    fail<std::logic_error>(
        "the {} comes from another table, or from before this table's rows were replaced; clear it "
        "and run the forward pass again",
        name);
  }

  const std::size_t dim;
  const Device device;
  const bool tiered;  // Each call that needs rows then changes the cache, and locks as a writer.
  bool read_only = false;
  bool is_replica = false;  // Whether the store has one, which takes no lock to ask.
  RwLock lock;
  std::unique_ptr<Store> store;
  std::uint64_t numbering = next_numbering();  // Changes when all keys get other slots.
  std::uint64_t writes = 0;
  std::optional<LastFile> chain;
};

// The private members of the public classes.
struct Internals {
  static const std::shared_ptr<TableCore>& core(const Table& table) { return table.core_; }
  static auto& record(auto& probe) { return probe.record_; }
  static Gradient gradient(const Table& table, std::shared_ptr<Gradient::Part> part,
                           std::size_t terms);
  static std::span<const std::shared_ptr<Gradient::Part>> parts(const Gradient& gradient,
                                                                const TableCore& core);
};

}  // namespace keyrow
