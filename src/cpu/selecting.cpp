// The primitives that list some of a batch's items, in order.
#include <atomic>
#include <numeric>

#include "cpu/partitions.h"
#include "cpu/queue.h"
#include "table/salt.h"

namespace keyrow::cpu {
namespace {

constexpr std::size_t partition_size = 4096;
constexpr std::size_t cells_per_key = 8;  // At most, in a table of twice to eight times its keys.

// Where a piece's results start, given how many each piece has. The last also sets the total.
std::size_t place_of(const Piece& piece, const std::uint32_t* counts, std::uint32_t* total) {
  const std::uint32_t before = std::reduce(counts, counts + piece.number);
  if (piece.number + 1 == piece.of) *total = before + counts[piece.number];
  return before;
}

// Keys are dealt by hash, and a table in the cache finds the repeats within each partition.
class Deduplication {
 public:
  Deduplication(Queue& queue, const Deduplicate& job, std::size_t pieces,
                const TaskMemory<std::uint32_t>& cells)
      : job_(job),
        partitions_(queue, job.count.most, pieces,
                    std::max<unsigned>(partition_bits(job.most_taken, partition_size),
                                       std::bit_width(std::min(pieces - 1, job.most_taken / 512)))),
        taken_(queue.borrow<std::uint32_t>(job.count.most + pieces)),
        distinct_(queue.borrow<std::uint32_t>(pieces)),
        overflow_(cells.overflow_for(queue, cells_per_key * job.most_taken)) {}

  [[nodiscard]] std::size_t partitions() const { return partitions_.count(); }

  void deal(const Piece& piece) const {
    const Deduplicate job = job_;
    const std::size_t begin = piece.begin(job.count.most);
    std::uint32_t* const taken = taken_by(piece);
    std::uint32_t size = 0;
    in_steps(begin, piece.end(job.count.most),
             [&]<std::size_t... K>(std::index_sequence<K...>, std::size_t i) {
               const bool takes[] = {job.takes(job.slots[i + K])...};
               ((taken[size] = static_cast<std::uint32_t>(i + K), size += takes[K]), ...);
             });
    distinct_[piece.number] = size;
    for (const std::uint32_t at : std::span(taken, size)) {
      job.firsts[at] = at;
      if (job.times != nullptr)
        job.times[at] = job.occurrences != nullptr ? job.occurrences[at] : 1;
    }
    partitions_.deal(
        piece.number, begin, size,
        [keys = job.keys, taken](std::size_t i) { return KeyItem{keys[taken[i]], taken[i]}; },
        [salt = salt_](KeyItem item) { return hash(item.key, salt); }, any_item);
  }

  void find_repeats(const Piece& piece, const TaskMemory<std::uint32_t>& memory) const {
    const auto [offset, size] = partitions_.extent(piece.number);
    if (size < 2) return;
    // A sparse table has few collisions to mispredict. A hot key's is kept from growing as far.
    const unsigned bits = std::bit_width((size <= 2 * partition_size ? 4 : 2) * size - 1);
    const std::size_t mask = (std::size_t{1} << bits) - 1;
    std::uint32_t* const cells =
        memory.get(piece.worker, overflow_, cells_per_key * offset, mask + 1);
    std::fill_n(cells, mask + 1, 0);
    const KeyItem* const items = partitions_.items();
    partitions_.each_run(piece.number, [&, job = job_, salt = salt_](std::size_t from,
                                                                     std::span<const KeyItem> run) {
      std::uint32_t repeats = 0;
      for (const KeyItem& item : run) {
        std::size_t at = hash(item.key, salt) >> (64 - bits);
        while (cells[at] != 0 && items[cells[at] - 1].key != item.key) at = (at + 1) & mask;
        if (cells[at] == 0) {
          cells[at] = static_cast<std::uint32_t>(&item - items) + 1;
          continue;
        }
        const std::uint32_t first = job.firsts[item.number] = items[cells[at] - 1].number;
        if (job.times != nullptr) job.times[first] += job.times[item.number];
        ++repeats;
      }
      if (repeats != 0) std::atomic_ref(distinct_[from]) -= repeats;
    });
  }

  void list(const Piece& piece) const {
    const Deduplicate job = job_;
    std::size_t place = place_of(piece, distinct_, job.total);
    // Each key writes the next place, and only a first one keeps it, so nothing branches.
    const std::size_t end = place + distinct_[piece.number];
    for (const std::uint32_t* at = taken_by(piece); place < end; ++at) {
      job.distinct[place] = job.keys[*at];
      job.positions[place] = *at;
      place += static_cast<std::size_t>(job.firsts[*at] == *at);
    }
  }

 private:
  static std::uint64_t hash(Key key, std::uint64_t salt) {
    return mix(static_cast<std::uint64_t>(key) ^ salt);
  }

  // Each piece has one place to spare.
  [[nodiscard]] std::uint32_t* taken_by(const Piece& piece) const {
    return taken_ + piece.begin(job_.count.most) + piece.number;
  }

  Deduplicate job_;
  std::uint64_t salt_ = random_salt();
  Partitions<KeyItem> partitions_;
  std::uint32_t* taken_;     // The positions of the keys that take part.
  std::uint32_t* distinct_;  // Of those, the first occurrences in each piece.
  std::uint32_t* overflow_;
};

}  // namespace

void Queue::record(std::span<const Deduplicate> jobs) {
  const Tasks pieces(
      *this, jobs,
      [](const Deduplicate& job) { return (job.count.most / 2) + (2 * job.most_taken); }, true);
  const TaskMemory<std::uint32_t> cells(*this, pieces.most_workers(),
                                        cells_per_key * std::min(longest(jobs), partition_size));
  const auto all = for_each_job(*this, jobs, [&](const Deduplicate& job, std::size_t j) {
    return Deduplication(*this, job, pieces.pieces(j), cells);
  });
  const Tasks owners = pieces.recut(*this, [&](std::size_t j) { return all[j].partitions(); });
  then(
      [=] {
        pieces.each([&](const Piece& piece) { all[piece.job].deal(piece); });
        owners.each([&](const Piece& piece) { all[piece.job].find_repeats(piece, cells); });
        pieces.each([&](const Piece& piece) { all[piece.job].list(piece); });
      },
      "deduplicate");
}

void Queue::record(std::span<const Select> jobs) {
  const Tasks pieces(*this, jobs, [](const Select& job) { return job.count.most; });
  const auto counts = for_each_job(*this, jobs, [&](const Select&, std::size_t j) {
    return borrow<std::uint32_t>(pieces.pieces(j));
  });
  const auto count = [=](const Piece& piece) {
    const Select& job = jobs[piece.job];
    counts[piece.job][piece.number] = static_cast<std::uint32_t>(std::count(
        job.flags + piece.begin(job.count.get()), job.flags + piece.end(job.count.get()), true));
  };
  const auto list = [=](const Piece& piece) {
    const Select job = jobs[piece.job];
    std::size_t place = place_of(piece, counts[piece.job], job.total);
    const std::size_t end = place + counts[piece.job][piece.number];
    for (std::size_t i = piece.begin(job.count.get()); place < end; ++i) {
      job.write(i, place);
      place += static_cast<std::size_t>(job.flags[i]);
    }
  };
  then(
      [=] {
        pieces.each(count);
        pieces.each(list);
      },
      "select");
}

}  // namespace keyrow::cpu
