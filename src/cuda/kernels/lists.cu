#include "cuda/kernels/grid.h"
#include "cuda/kernels/lists.h"

namespace keyrow::cuda {
namespace {

// is_marked(i) may be asked of each item that the job has.
template <class Job, class F>
KEYROW_DEVICE void mark(const Marking<Job>& k, const Grid& grid, std::size_t count,
                        const F& is_marked) {
  grid.each_item(k.job.count.most + 1,
                 [&](std::size_t i) { k.marks.at[i] = i < count && is_marked(i); });
}

// Calls write(i, place) for each marked item.
template <class Job, class F>
KEYROW_DEVICE void list(const Listing<Job>& k, const Grid& grid, const F& write) {
  if (grid.thread == 0) *k.job.total = k.marks.before(k.job.count.most);
  grid.each_item(k.job.count.most, [&](std::size_t i) {
    if (k.marks.has(i)) write(i, k.marks.before(i));
  });
}

}  // namespace

// It leaves each key's cell in `firsts`.
KEYROW_DEVICE void run(const Claim k, const Grid grid) {
  const std::size_t mask = (std::size_t{1} << k.bits) - 1;
  grid.each_item(k.count.get(), [&](std::size_t i) {
    if (!k.takes(k.slots[i])) return;
    if (k.times != nullptr) k.times[i] = 0;
    const Key key = k.keys[i];
    const auto mine = static_cast<std::uint32_t>(i + 1);
    for (std::size_t at = mix(static_cast<std::uint64_t>(key) ^ k.salt) & mask;;
         at = (at + 1) & mask) {
      // A stale value is harmless: it is empty, or a later claim of the same key.
      std::uint32_t cell = k.cells[at];
      if (cell == 0) cell = atomicCAS(global(k.cells) + at, 0, mine);
      if (cell != 0 && k.keys[cell - 1] != key) continue;
      if (mine < cell) atomicMin(global(k.cells) + at, mine);
      k.firsts[i] = static_cast<std::uint32_t>(at);
      return;
    }
  });
}

KEYROW_DEVICE void run(const Marking<Claim> k, const Grid grid) {
  const Claim& job = k.job;
  mark(k, grid, job.count.get(), [&](std::size_t i) {
    if (!job.takes(job.slots[i])) return false;
    const std::uint32_t first = job.firsts[i] = job.cells[job.firsts[i]] - 1;
    if (job.times != nullptr) {
      atomicAdd(reinterpret_cast<Word*>(global(job.times) + first),
                job.occurrences != nullptr ? job.occurrences[i] : 1);
    }
    return first == i;
  });
}

KEYROW_DEVICE void run(const Listing<Claim> k, const Grid grid) {
  list(k, grid, [&](std::size_t i, std::uint32_t place) {
    k.job.distinct[place] = k.job.keys[i];
    k.job.positions[place] = static_cast<std::uint32_t>(i);
  });
}

KEYROW_DEVICE void run(const Marking<Select> k, const Grid grid) {
  mark(k, grid, k.job.count.get(), [&](std::size_t i) { return k.job.flags[i]; });
}

KEYROW_DEVICE void run(const Listing<Select> k, const Grid grid) {
  list(k, grid, [&](std::size_t i, std::uint32_t place) { k.job.write(i, place); });
}

// Terms past the exact count join those of absent_slot, at the front.
KEYROW_DEVICE void run(const Sort k, const Grid grid) {
  const std::size_t count = k.count.get();
  grid.each_item(k.count.most, [&](std::size_t i) {
    k.unsorted.keys[i] = k.base + (i < count ? k.terms.slots[i] : absent_slot);
    k.unsorted.values[i] = static_cast<std::uint32_t>(i);
  });
}

KEYROW_DEVICE void run(const Marking<Sort> k, const Grid grid) {
  const std::uint32_t* const keys = k.job.sorted.keys;
  mark(k, grid, k.job.count.most, [&](std::size_t i) {
    return keys[i] - k.job.base >= first_slot && (i == 0 || keys[i - 1] != keys[i]);
  });
}

KEYROW_DEVICE void run(const Listing<Sort> k, const Grid grid) {
  const Sort& job = k.job;
  list(k, grid, [&](std::size_t i, std::uint32_t place) {
    job.slots[place] = job.sorted.keys[i] - job.base;
    if (job.starts != nullptr) job.starts[place] = static_cast<std::uint32_t>(i);
  });
  if (job.starts == nullptr) return;
  if (grid.thread == 0)
    job.starts[k.marks.before(job.count.most)] = static_cast<std::uint32_t>(job.count.most);
  grid.each_item(job.count.most, [&](std::size_t i) {
    const std::uint32_t at = job.sorted.values[i];
    if (job.sources != nullptr)
      job.sources[i] = job.terms.sources != nullptr ? job.terms.sources[at] : at;
    if (job.weights != nullptr) job.weights[i] = job.terms.weights[at];
    if (job.positions != nullptr) job.positions[i] = at;
  });
}

KEYROW_KERNEL(Claim);
KEYROW_KERNEL(Marking<Claim>);
KEYROW_KERNEL(Listing<Claim>);
KEYROW_KERNEL(Marking<Select>);
KEYROW_KERNEL(Listing<Select>);
KEYROW_KERNEL(Sort);
KEYROW_KERNEL(Marking<Sort>);
KEYROW_KERNEL(Listing<Sort>);

}  // namespace keyrow::cuda
