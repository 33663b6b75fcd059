#include "pipeline/read.h"

#include <ranges>

#include "runtime/error.h"
#include "table/checks.h"

namespace keyrow::pipeline {
namespace {

using Record = Probe::Record;

template <class T>
T* take_for(Queue& queue, const Record& record, std::size_t count) {
  return record.memory ? record.memory->take<T>(queue, count) : queue.take<T>(count);
}

void measure(const Query& query, Record& record) {
  bool pools = false;
  record.features.reserve(query.features.size());
  for (const Feature& feature : query.features) {
    record.features.push_back({record.keys, feature.keys.size(), record.rows, feature.out.rows});
    record.keys += feature.keys.size();
    record.rows += feature.out.rows;
    record.weighted = record.weighted || feature.weights;
    pools = pools || feature.offsets || feature.keys.size() != feature.out.rows;
  }
  if (pools || record.weighted) record.mode = query.mode;
}

// Some offsets on the device were bad. This finds which, for the message.
void refuse_offsets(Queue& queue, std::span<const Lookup> lookups) {
  for (const Lookup& lookup : lookups) {
    for (const Feature& feature : lookup.query->features) {
      if (!feature.offsets) continue;
      Buffer<std::int64_t> copy(feature.offsets->size());
      queue.transfer(feature.offsets->data(), std::span(copy));
      check_offsets(copy, feature.keys.size(), feature.starts_only);
    }
  }
  fail("offsets changed during the call");
}

}  // namespace

void take_in(Queue& queue, std::span<Lookup> lookups, Checks& checks) {
  std::uint32_t* bad = nullptr;
  const auto take_offsets = [&](std::size_t table, const Feature& feature,
                                const Record::Bags& bags) {
    const auto keys = static_cast<std::int64_t>(bags.keys);
    TakeOffsets job{.count = {bags.rows + 1}, .keys = keys, .starts = bags.starts};
    if (!feature.offsets || feature.offsets->empty()) {
      job.length = bags.rows != 0 ? keys / static_cast<std::int64_t>(bags.rows) : 0;
      return job;
    }
    job.given = feature.offsets->size();
    if (queue.is_local(feature.offsets->data())) {
      if (checks.defers()) {
        bad = checks.refusal();
      } else if (bad == nullptr) {
        bad = checks.add([&queue, lookups](std::uint32_t raised) {
          if (raised != 0) refuse_offsets(queue, lookups);
        });
      }
      job.bad = bad;
      job.reason = refusal_for(table, bad_offsets);
      job.offsets = feature.offsets->data();
    } else {  // A check on the host spares a wait.
      const auto& copy =
          *queue.host().new_object<List<std::int64_t>>(std::from_range, *feature.offsets);
      check_offsets(copy, bags.keys, feature.starts_only);
      job.offsets = queue.input(std::span(copy));
    }
    return job;
  };

  queue.launch<Loop>([&](const auto& add) {
    for (Lookup& lookup : lookups) {
      Record& record = *lookup.record;
      const auto features = lookup.query->features;
      measure(*lookup.query, record);
      record.slots = take_for<Slot>(queue, record, record.keys);
      Key* const joined = queue.take<Key>(features.size() > 1 ? record.keys : 0);
      lookup.keys = joined;
      for (auto&& [feature, bags] : std::views::zip(features, record.features)) {
        const Key* const keys = queue.input(feature.keys);
        if (features.size() == 1) lookup.keys = keys;
        if (joined != nullptr) add(CopyKeys{{bags.keys}, keys, joined + bags.first_key});
        if (record.mode) {
          bags.starts = take_for<std::uint32_t>(queue, record, bags.rows + 1);
          add(take_offsets(&lookup - lookups.data(), feature, bags));
        }
      }
    }
  });
}

void place_outputs(Queue& queue, std::span<Lookup> lookups) {
  for (Lookup& lookup : lookups) {
    Target* next = lookup.outputs =
        queue.host().allocate_object<Target>(lookup.query->features.size());
    for (const Feature& feature : lookup.query->features) {
      const Output& out = feature.out;
      const auto [data, stride] =
          queue.output({out.data, out.stride * sizeof(float)}, out.data != nullptr ? out.rows : 0,
                       lookup.record->dim * sizeof(float));
      *next++ = {data, stride / sizeof(float)};
    }
  }
}

void read(Queue& queue, std::span<const Lookup> lookups) {
  queue.launch<Loop>([&](const auto& add) {
    for (const Lookup& lookup : lookups) {
      Record& record = *lookup.record;
      if (!record.mode) continue;
      const bool trains = record.memory != nullptr;
      const auto take_if = [&](bool wanted, std::size_t count) {
        return take_for<std::uint32_t>(queue, record, wanted ? count : 0);
      };
      record.sources = take_if(trains, record.keys);
      record.lengths = take_if(record.mode == Pooling::mean, record.rows);
      record.winners = take_if(trains && record.mode == Pooling::max, record.rows * record.dim);
      const bool keeps_weights = record.weighted && (trains || lookup.padded);
      record.weights = take_for<float>(queue, record, keeps_weights ? record.keys : 0);

      for (const auto& [feature, bags] : std::views::zip(lookup.query->features, record.features)) {
        const Slot* const slots = record.slots + bags.first_key;
        if (record.sources != nullptr) {
          add(NameBags{{bags.keys},
                       bags.starts,
                       bags.rows,
                       static_cast<std::uint32_t>(bags.first_row),
                       record.sources + bags.first_key});
        }
        if (record.lengths != nullptr) {
          add(MeasureBags{{bags.rows},
                          bags.starts,
                          lookup.padded ? slots : nullptr,
                          record.lengths + bags.first_row});
        }
        if (record.weights != nullptr) {
          add(KeepWeights{{bags.keys},
                          feature.weights ? queue.input(*feature.weights) : nullptr,
                          slots,
                          record.weights + bags.first_key});
        }
      }
    }
  });

  queue.launch<Move>([&](const auto& add) {
    for (const Lookup& lookup : lookups) {
      const Record& record = *lookup.record;
      if (lookup.rows.data == nullptr) continue;
      const auto part = [](auto* array, std::size_t first) {
        return array != nullptr ? array + first : nullptr;
      };
      for (const auto& [feature, bags, out] :
           std::views::zip(lookup.query->features, record.features,
                           std::span(lookup.outputs, record.features.size()))) {
        const std::uint32_t* const places = record.places() + bags.first_key;
        if (out.data == nullptr) continue;
        if (!record.mode) {
          add(Copy{{bags.rows}, record.dim, lookup.rows, places, out});
          continue;
        }
        const float* const weights = record.weights != nullptr ? record.weights + bags.first_key
                                     : feature.weights         ? queue.input(*feature.weights)
                                                               : nullptr;
        add(Reduce{{bags.rows},
                   record.dim,
                   {lookup.rows, places, bags.keys, bags.starts, weights},
                   out,
                   part(record.lengths, bags.first_row),
                   record.mode == Pooling::max,
                   part(record.winners, bags.first_row * record.dim),
                   static_cast<std::uint32_t>(bags.first_key)});
      }
    }
  });
}

}  // namespace keyrow::pipeline
