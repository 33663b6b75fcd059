// What an Exchange keeps between its steps. exchange.cpp has the asking rank's steps, and
// serving.cpp the owner's.
#pragma once

#include "pipeline/read.h"
#include "table/messages.h"

namespace keyrow {

// One query as the asking rank sees it: over a small table of its distinct keys, in owner order.
struct Asked {
  std::optional<Key> padding_key;
  std::optional<Key> default_key;
  Probe::Record record;
  Target rows = {};
  Slot* at_owners = nullptr;
};

struct Exchange::Impl {
  [[nodiscard]] RowsPart rows_part(std::size_t table, std::size_t count) const {
    return {count, asked[table].record.dim, sent_as};
  }

  [[nodiscard]] Layout requests_of(std::span<const std::int64_t> of) const {
    return {of, asked.size(), [](std::size_t, std::size_t keys) { return keys * request_words; }};
  }

  // After a RowsPart come a stamp, and with a default key what an absent key reads as.
  [[nodiscard]] Layout rows_of(std::span<const std::int64_t> of) const {
    return {of, asked.size(), [&](std::size_t t, std::size_t keys) {
              return rows_part(t, keys).end() + words_in<Stamp> +
                     (asked[t].default_key ? asked[t].record.dim : 0);
            }};
  }

  [[nodiscard]] std::vector<pipeline::Lookup> lookups();
  void ask(Queue& queue);
  void serve(std::span<const float> requested, const Layout& out, float* words) const;

  std::vector<Query> queries;
  std::size_t ranks;
  bool training;
  Dtype sent_as;
  Device device;
  std::vector<Asked> asked;
  std::shared_ptr<Arena> memory = std::make_shared<Arena>();
  std::shared_ptr<Arena> rows_memory;
  std::vector<std::int64_t> counts;
  std::vector<std::int64_t> served_counts;
  Message requests;
  std::vector<Stamp> stamps;  // [ranks, tables]
  std::exception_ptr failure;
};

}  // namespace keyrow
