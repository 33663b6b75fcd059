// The records in the messages between shards. Each takes whole 32-bit words.
#pragma once

#include <cstring>

#include "pipeline/queue.h"

namespace keyrow {

struct [[gnu::packed]] Request {
  std::int64_t key;
  std::uint32_t occurrences;
};

// What an owner's slots meant when it served them, as in Probe::Record. No table has numbering 0,
// so that stands for a failure.
struct [[gnu::packed]] Stamp {
  std::uint64_t numbering;
  std::uint64_t epoch;
};

// So many slots follow, and then a row for each.
struct GradientHead {
  std::uint32_t table;
  std::uint32_t count;
  Stamp stamp;
};

template <class Record>
inline constexpr std::size_t words_in = sizeof(Record) / sizeof(float);

// The words that so many numbers take.
constexpr std::size_t words_for(std::size_t numbers, Dtype dtype) {
  return ((numbers * size_of(dtype)) + sizeof(float) - 1) / sizeof(float);
}

// Runs the copies that list(add) passes to add(rows, from, to), of dense rows in main memory.
void copy_rows(const auto& list) {
  on_device({}, [&](Queue& queue) {
    queue.launch<Move>([&](const auto& add) {
      list([&](std::size_t rows, Source from, Target to) {
        add(Copy{.count = {rows}, .dim = to.stride, .from = from, .to = to});
      });
    });
  });
}

template <class Record>
Record record_at(const float* words) {
  Record record;
  std::memcpy(&record, words, sizeof record);
  return record;
}

inline void put_record(const auto& record, float* words) {
  std::memcpy(words, &record, sizeof record);
}

}  // namespace keyrow
