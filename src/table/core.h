// What a Table owns, and its gradients share.
#pragma once

#include <mutex>
#include <shared_mutex>

#include "runtime/error.h"
#include "runtime/rw_lock.h"
#include "table/store.h"

namespace keyrow {

struct TableCore {
  // The last file that the table saved or loaded.
  struct Chain {
    Link link;
    std::uint64_t clock;
    bool written = false;
  };

  TableCore(std::size_t width, const TableOptions& options)
      : dim(width), device(options.device), store(make_store(width, options)) {}

  static std::uint64_t next_numbering();

  // Calls `change` under the lock.
  void write(const auto& change) {
    check_writable();
    const std::unique_lock writing(lock);
    change();
    if (chain) chain->written = true;
  }

  // Calls forward(options) under the lock that it needs, and returns its reading.
  std::shared_ptr<Reading> read(auto options, const auto& forward) {
    std::unique_lock alone(lock, std::defer_lock);
    std::shared_lock shared(lock, std::defer_lock);
    options.insert = options.insert && !read_only;
    options.insert ? alone.lock() : shared.lock();
    std::shared_ptr<Reading> reading = forward(options);
    reading->numbering = numbering;
    return reading;
  }

  void join_chain(const Link& link) {
    store->mark_saved();
    chain = {.link = link, .clock = store->clock()};
  }

  [[nodiscard]] bool equals_last_file() const {
    return chain && !chain->written && chain->clock == store->clock();
  }

  void check_writable() const {
    if (read_only) fail<std::logic_error>("this table was loaded with read_only");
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
  bool read_only = false;
  RwLock lock;
  std::unique_ptr<Store> store;
  std::uint64_t step_count = 0;
  std::uint64_t numbering = next_numbering();  // Changes when all keys get other row numbers.
  std::optional<Chain> chain;
};

}  // namespace keyrow
