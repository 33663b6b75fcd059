// What calls on a group of tables share: their locks, and a queue for each of their devices.
#pragma once

#include "table/core.h"

namespace keyrow {

// The tables of one call, and lists that last as long as it does.
class Members {
 public:
  explicit Members(std::size_t count) { members_.reserve(count); }
  Members(const Members&) = delete;
  Members& operator=(const Members&) = delete;
  ~Members();

  std::pmr::polymorphic_allocator<> memory() { return &memory_; }

  // Members are numbered in the order of these calls. `keys` is how many the call brings.
  TableCore& add(const Table* table, bool writes, std::size_t keys = 0);
  // Throws if a table comes twice.
  void lock();

  // Calls record(queue, members) for each device, with the numbers of its members. No queue is
  // finished before all are recorded.
  using Recorder = std::function<void(Queue&, std::span<const std::size_t>)>;
  void on_each_device(const auto& record, bool capturable = true) {
    capturable_ = capturable;
    visit_devices(std::cref(record));
  }

 private:
  struct Member {
    TableCore* core;
    bool writes;
    std::size_t number;
    const Table* table;
    std::size_t keys;
  };

  void visit_devices(const Recorder& record);
  void visit_from(std::size_t first, std::span<const std::size_t> numbers, const Recorder& record);

  std::array<std::byte, 2048> first_bytes_;
  std::pmr::monotonic_buffer_resource memory_{first_bytes_.data(), first_bytes_.size(),
                                              std::pmr::new_delete_resource()};
  List<Member> members_{&memory_};
  bool locked_ = false;
  bool capturable_ = false;
};

// As forward(), but each check is made before it returns.
void forward_checked(std::span<const Query> queries);

// A forward pass that writes no output, and gives the rows to `use` under the table's lock.
void forward_in_place(const Query& query, const std::function<void(const RowSource&)>& use);

// Throws unless the rows that a call of one feature read are as it left them.
void check_rows_unchanged(const Table& table, const Probe& probe);

}  // namespace keyrow
