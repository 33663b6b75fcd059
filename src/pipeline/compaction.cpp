// Gives a map's memory back once most of its slots are free.
//
// Pending gradients hold slots, so the last few compactions each leave a list of where those went.
#include <ranges>

#include "pipeline/slot_map.h"
#include "runtime/error.h"

namespace keyrow {
namespace {

constexpr std::size_t fewest_freed = 64;
constexpr std::size_t most_compactions = 3;

}  // namespace

bool SlotMap::is_sparse(const Queue& queue) const {
  const Counts now = counts(queue);
  const std::size_t rows = std::max<std::size_t>(now.size, settings_.capacity);
  return now.end() - first_slot > rows + std::max(rows, fewest_freed) && !is_held();
}

void SlotMap::compact(Queue& queue) {
  const Counts now = counts(queue);
  const std::size_t rows = std::max<std::size_t>(now.size, settings_.capacity);
  const std::size_t capacity = first_slot + rows;
  const auto smaller = [&](const RowArray& array) {
    return RowArray{array.width, array.dtype, queue.allocate_zeros(capacity * array.row_bytes())};
  };
  RowArray infos = smaller(infos_);
  std::vector<RowArray> arrays(std::from_range, std::views::transform(arrays_, smaller));
  std::unique_ptr<Index> index = queue.make_index(settings_.padding_key);
  index->make_room(queue, {}, {}, rows);
  std::unique_ptr<Selector> selector = queue.make_selector();
  Block new_of_old = queue.allocate_zeros(now.end() * sizeof(Slot));
  compactions_.reserve(compactions_.size() + 1);

  const Count live{now.size};
  const FlagExpired flagged{{now.end()}, this->infos(), 0, 0, queue.take<bool>(now.end())};
  const Select listed{flagged.count, flagged.expired, queue.take<std::uint32_t>(1),
                      queue.take<Slot>(now.size)};
  const Renumber renumbered{live,
                            listed.picks,
                            this->infos(),
                            infos.block.as<SlotInfo>(),
                            new_of_old.as<Slot>(),
                            queue.take<Key>(now.size),
                            queue.take<Slot>(now.size)};
  queue.launch_one<Loop>(flagged);
  queue.launch_one<Select>(listed);
  queue.launch_one<Loop>(renumbered);
  queue.launch_one<Insert>(Insert{live, index.get(), renumbered.keys, renumbered.news});
  queue.launch<Move>([&](const auto& add) {
    for (const auto& [from, to] : std::views::zip(arrays_, arrays)) {
      if (from.width == 0) continue;
      add(Copy{{first_slot}, from.width, from.rows(), nullptr, to.rows()});
      add(Copy{live, from.width, from.rows(), listed.picks, to.rows().from_row(first_slot)});
    }
  });
  Recount counted = recount();
  counted.new_of_old = renumbered.new_of_old;
  counted.epoch = begin_epoch(queue);
  queue.launch_one<Loop>(counted);
  const Fence end = queue.fence();
  queue.submit();

  infos_ = std::move(infos);
  std::ranges::move(arrays, arrays_.begin());
  index_ = std::move(index);
  selector_ = std::move(selector);
  free_ = {};
  earlier_capacity_ = std::max(earlier_capacity_, std::exchange(capacity_, capacity));
  bounds_ = {.size = now.size};
  fence_ = end;
  if (compactions_.size() == most_compactions) {
    forgotten_epoch_ = compactions_.front().epoch;
    compactions_.erase(compactions_.begin());
  }
  if (!arrays_.empty()) compactions_.push_back({epoch_, std::move(new_of_old)});
}

Slot* SlotMap::relocated(Queue& queue, Slot* slots, Count count, std::uint64_t epoch,
                         std::uint64_t* dropped) const {
  if (epoch < forgotten_epoch_) {
    fail<std::logic_error>(
        "the table has lost most of its rows over {} times since this gradient was made; clear it "
        "and run the forward pass again",
        most_compactions);
  }
  for (const auto& [when, new_of_old] : compactions_) {
    if (when <= epoch) continue;
    const Relocate job{count, slots, queue.take<Slot>(count.most), new_of_old.as<Slot>(), dropped};
    queue.launch_one<Loop>(job);
    slots = job.to;
  }
  return slots;
}

}  // namespace keyrow
