#include "table/group.h"

namespace keyrow {

Members::~Members() {
  if (!locked_) return;
  for (const Member& each : members_)
    each.writes ? each.core->lock.unlock() : each.core->lock.unlock_shared();
}

TableCore& Members::add(const Table* table, bool writes, std::size_t keys) {
  if (table == nullptr) fail("table must not be null");
  TableCore& core = *Internals::core(*table);
  members_.push_back(
      {&core, (writes && !core.read_only) || core.tiered, members_.size(), table, keys});
  return core;
}

// While it waits for one table's save, it keeps no reader from the others.
void Members::lock() {
  std::ranges::sort(members_, {}, &Member::core);
  if (std::ranges::adjacent_find(members_, {}, &Member::core) != members_.end()) {
    fail("a table comes twice in one call");
  }
  for (const Member& each : members_) {
    if (each.writes) each.core->lock.exclude_writers();
  }
  for (const Member& each : members_) {
    each.writes ? each.core->lock.exclude_readers() : each.core->lock.lock_shared();
  }
  locked_ = true;
}

void Members::visit_devices(const Recorder& record) {
  std::ranges::sort(members_, {}, [](const Member& each) {
    return std::pair(each.core->device.gpu, each.number);
  });
  List<std::size_t> numbers(members_.size(), memory());
  std::ranges::transform(members_, numbers.begin(), &Member::number);
  visit_from(0, numbers, record);
}

void Members::visit_from(std::size_t first, std::span<const std::size_t> numbers,
                         const Recorder& record) {
  if (first == members_.size()) return;
  const Device device = members_[first].core->device;
  std::size_t end = first + 1;
  while (end < members_.size() && members_[end].core->device == device) ++end;
  on_device(
      device,
      [&](Queue& queue) {
        for (const Member& each : std::span(members_).subspan(first, end - first))
          each.core->store->attend(queue, Internals::core(*each.table), each.keys);
        record(queue, numbers.subspan(first, end - first));
        visit_from(end, numbers, record);
      },
      capturable_ && end - first == members_.size());
}

}  // namespace keyrow
