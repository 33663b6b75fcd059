// What a Table owns, and its gradients share.
#pragma once

#include <mutex>
#include <shared_mutex>

#include "runtime/error.h"
#include "runtime/rw_lock.h"
#include "table/cpu/store.h"
#include "table/reading.h"

namespace keyrow {

struct TableCore {
  // The last file that the table saved or loaded.
  struct Chain {
    Link link;
    std::uint64_t clock;
    bool current = true;  // The table still holds what that file holds.
  };

  TableCore(std::size_t width, const TableOptions& options)
      : dim(width), padded(options.padding_key.has_value()), store(width, options) {}

  static std::uint64_t next_numbering();

  // Calls `change` under the lock.
  void write(const auto& change) {
    check_writable();
    const std::unique_lock writing(lock);
    change();
    if (chain) chain->current = false;
  }

  // Probes into `reading`, and calls `use` under the same lock. If that throws, the keys stay.
  void read(std::span<const Key> keys, const LookupOptions& options, Reading& reading,
            const auto& use) {
    std::unique_lock alone(lock, std::defer_lock);
    std::shared_lock shared(lock, std::defer_lock);
    const bool insert = options.insert && !read_only;
    insert ? alone.lock() : shared.lock();
    reading.rows =
        insert ? store.find_or_insert(keys, options.occurrences) : store.roster().find(keys);
    if (insert && chain) chain->current = false;
    reading.numbering = numbering;
    reading.epoch = store.roster().epoch();
    reading.version = store.version();
    use();
  }

  void join_chain(const Link& link) noexcept {
    store.mark_saved();
    chain = {.link = link, .clock = store.clock()};
  }

  void check_writable() const {
    if (read_only) fail<std::logic_error>("this table was loaded with read_only");
  }

  void check_numbering(const char* name, std::uint64_t other) const {
    if (other == numbering) return;
    fail<std::logic_error>("the ", name,
                           " comes from another table, or from before this table's rows were "
                           "replaced; clear it and run the forward pass again");
  }

  const std::size_t dim;
  const bool padded;
  bool read_only = false;
  RwLock lock;
  cpu::Store store;
  std::uint64_t step_count = 0;
  std::uint64_t numbering = next_numbering();  // Changes when all keys get other row numbers.
  std::optional<Chain> chain;
};

}  // namespace keyrow
