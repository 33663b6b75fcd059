#include "keyrow/exchange.h"

#include <numeric>
#include <ranges>

#include "pipeline/backward.h"
#include "pipeline/resolve.h"
#include "runtime/error.h"
#include "runtime/parallel.h"
#include "table/checks.h"
#include "table/core.h"
#include "table/hash.h"
#include "table/messages.h"

namespace keyrow {
namespace {

// Where each rank's part of each table lies in a message.
class Layout {
 public:
  struct Part {
    std::size_t rank;
    std::size_t count;
    std::size_t first_key;  // Among those of the table.
    std::size_t first_word;
  };

  // size_of(table, keys) gives the words of a part.
  Layout(std::span<const std::int64_t> counts, std::size_t tables, const auto& size_of)
      : parts_(tables), sizes_(counts.size() / tables) {
    for (std::size_t i = 0; i < counts.size(); ++i) {
      const auto count = static_cast<std::size_t>(counts[i]);
      check_batch("keys", count);
      const std::size_t size = size_of(i % tables, count);
      parts_[i % tables].push_back({i / tables, count, keys_of(i % tables), words_});
      sizes_[i / tables] += size;
      words_ += size;
    }
  }

  [[nodiscard]] std::size_t words() const { return words_; }
  [[nodiscard]] std::span<const Part> of(std::size_t table) const { return parts_[table]; }
  [[nodiscard]] std::size_t keys_of(std::size_t table) const {
    return of(table).empty() ? 0 : of(table).back().first_key + of(table).back().count;
  }
  [[nodiscard]] Message message(const Layout& back) const {
    return {Buffer<float>(words_), sizes_, back.sizes_};
  }

 private:
  std::vector<std::vector<Part>> parts_;
  std::vector<std::size_t> sizes_;
  std::size_t words_ = 0;
};

// One query as the asking rank sees it: over a small table of its distinct keys, in owner order.
struct Asked {
  std::optional<Key> padding_key;
  std::optional<Key> default_key;
  Probe::Record record;
  std::vector<Target> outputs = {};
  Buffer<Key> keys = {};
  Buffer<std::uint32_t> occurrences = {};
  Buffer<float> rows = {};
  Buffer<Slot> served_slots = {};  // At their owners.
  std::vector<Stamp> stamps = {};  // Of each owner.

  // Gives each key its slot in that table, and counts those of each rank at `counts[rank *
  // stride]`.
  void number(const Deduplicate& distinct, std::size_t ranks, std::int64_t* counts,
              std::size_t stride) {
    const std::span found(distinct.distinct, record.keys != 0 ? *distinct.total : 0);
    std::vector<Slot> next(ranks + 1);
    for (const Key key : found) ++next[owner_of(key, ranks) + 1];
    for (std::size_t rank = 0; rank < ranks; ++rank) counts[rank * stride] = next[rank + 1];
    std::partial_sum(next.begin(), next.end(), next.begin());
    keys = Buffer<Key>(found.size());
    occurrences = Buffer<std::uint32_t>(found.size());
    for (const auto [key, position] :
         std::views::zip(found, std::span(distinct.positions, found.size()))) {
      const Slot place = next[owner_of(key, ranks)]++;
      keys[place] = key;
      occurrences[place] = static_cast<std::uint32_t>(distinct.times[position]);
      record.slots[position] = first_slot + place;
    }
  }
};

}  // namespace

std::size_t owner_of(Key key, std::size_t ranks) {
  return ((mix(static_cast<std::uint64_t>(key)) >> 32) * ranks) >> 32;
}

struct Exchange::Impl {
  void each_table(const auto& work) const {
    parallel_fallible(queries.size(), queries.size(), [&](std::size_t t, std::size_t) { work(t); });
  }

  [[nodiscard]] std::vector<pipeline::Lookup> lookups() {
    std::vector<pipeline::Lookup> all;
    for (auto&& [query, own] : std::views::zip(queries, asked)) {
      all.push_back({&query,
                     own.padding_key.has_value(),
                     &own.record,
                     nullptr,
                     own.outputs.data(),
                     {own.rows.data(), own.record.dim}});
    }
    return all;
  }

  [[nodiscard]] Layout requests(std::span<const std::int64_t> of) const {
    return {of, dims.size(),
            [](std::size_t, std::size_t keys) { return keys * words_in<Request>; }};
  }

  [[nodiscard]] std::size_t row_words(std::size_t table, std::size_t rows) const {
    return words_for(rows * dims[table], sent_as);
  }

  // Where to write a table's float32 rows for a message: there, or in `wide` for a later narrow().
  float* place_for(float* in_message, Buffer<float>& wide, std::size_t first_element) const {
    return sent_as == Dtype::float32 ? in_message : wide.data() + first_element;
  }

  [[nodiscard]] Buffer<float> wide_rows(const Layout& layout, std::size_t table) const {
    return Buffer<float>(sent_as == Dtype::float32 ? 0 : layout.keys_of(table) * dims[table]);
  }

  // rows_of(part) is where a part's rows go.
  void narrow(const Layout& layout, std::span<const Buffer<float>> wide,
              const auto& rows_of) const {
    if (sent_as == Dtype::float32) return;
    copy_rows([&](const auto& add) {
      for (std::size_t t = 0; t < dims.size(); ++t) {
        for (const Layout::Part& part : layout.of(t)) {
          if (wide[t].empty() || part.count == 0) continue;
          rows_of(part)[row_words(t, part.count) - 1] = 0;  // Half of it may stay unused.
          add(part.count, {&wide[t][part.first_key * dims[t]], dims[t]},
              {rows_of(part), dims[t], sent_as});
        }
      }
    });
  }

  // A part has the rows, their slots, a stamp, and what an absent key reads as.
  [[nodiscard]] Layout rows(std::span<const std::int64_t> of) const {
    return {of, dims.size(), [&](std::size_t t, std::size_t keys) {
              return row_words(t, keys) + keys + words_in<Stamp> + dims[t];
            }};
  }

  void serve(std::span<const float> requested, const Layout& out, float* words) const;

  std::vector<Query> queries;
  std::size_t ranks;
  bool training;
  Dtype sent_as;
  std::vector<std::size_t> dims;
  std::vector<std::int64_t> counts;
  std::vector<std::int64_t> served_counts;
  std::vector<Asked> asked;
  std::exception_ptr failure;
};

Exchange::Exchange(std::span<const Query> queries, std::size_t ranks, bool training, Dtype sent_as)
    : impl_(std::make_unique<Impl>(
          Impl{{queries.begin(), queries.end()}, ranks, training, sent_as})) {
  if (ranks == 0 || ranks >> 32 != 0) fail("ranks must be from 1 to 2^32 - 1, got {}", ranks);
  if (queries.empty()) fail("queries must not be empty");
  Impl& x = *impl_;
  const auto memory = std::make_shared<Arena>();
  for (const Query& query : queries) {
    const std::size_t dim = x.dims.emplace_back(query.table->dim());
    check_query(query, dim);
    const TableOptions options = query.table->options();
    x.asked.push_back({options.padding_key, options.default_key, {.dim = dim, .memory = memory}});
  }
  x.counts.resize(ranks * queries.size());

  auto lookups = x.lookups();
  on_device({}, [&](Queue& queue) {
    Checks checks(queue, 1);
    pipeline::take_in(queue, lookups, checks);
    checks.confirm();
    List<std::unique_ptr<Index>> empty(queue.host());  // These tell the padding from other keys.
    queue.launch<Find>([&](const auto& add) {
      for (const auto& [lookup, own] : std::views::zip(lookups, x.asked)) {
        empty.push_back(queue.make_index(own.padding_key));
        add(Find{{own.record.keys}, empty.back().get(), nullptr, lookup.keys, own.record.slots});
      }
    });
    List<Deduplicate> distinct(queue.host());
    for (const auto& [lookup, own] : std::views::zip(lookups, x.asked)) {
      const Probe::Record& record = own.record;
      own.outputs.assign(lookup.outputs, lookup.outputs + record.features.size());
      distinct.push_back(
          pipeline::deduplication(queue, lookup.keys, record.keys, record.slots, record.keys));
      distinct.back().times = queue.take<std::uint64_t>(record.keys);
    }
    queue.launch<Deduplicate>([&](const auto& add) { std::ranges::for_each(distinct, add); });
    queue.submit();
    x.each_table([&](std::size_t t) {
      x.asked[t].number(distinct[t], ranks, &x.counts[t], queries.size());
    });
    queue.launch<Loop>([&](const auto& add) {
      for (const auto& [job, own] : std::views::zip(distinct, x.asked))
        add(Repeat{job.count, job.firsts, own.record.slots});
    });
  });
}

Exchange::Exchange(Exchange&&) noexcept = default;
Exchange& Exchange::operator=(Exchange&&) noexcept = default;
Exchange::~Exchange() = default;

Buffer<std::int64_t> Exchange::counts() const { return Buffer<std::int64_t>(impl_->counts); }

Message Exchange::requests(std::span<const std::int64_t> counts) {
  Impl& x = *impl_;
  check_size("counts", counts.size(), x.ranks, x.queries.size());
  x.served_counts.assign_range(counts);
  const Layout layout = x.requests(x.counts);
  Message message = layout.message(x.requests(counts));
  x.each_table([&](std::size_t t) {
    for (const auto& [rank, count, first, word] : layout.of(t)) {
      for (std::size_t i = 0; i < count; ++i) {
        put_record(Request{x.asked[t].keys[first + i], x.asked[t].occurrences[first + i]},
                   &message.words[word + (i * words_in<Request>)]);
      }
    }
  });
  return message;
}

// Each rank's part of a table is one of its features, whose rows go straight into the message.
void Exchange::Impl::serve(std::span<const float> requested, const Layout& out,
                           float* words) const {
  struct Served {
    Buffer<Key> keys;
    Buffer<std::uint32_t> occurrences;
    std::vector<Feature> features;
    Probe probe;
  };
  const Layout in = requests(served_counts);
  check_size("requests", requested.size(), in.words(), 1);
  std::vector<Served> all(queries.size());
  std::vector<Query> own(queries.size());
  std::vector<Buffer<float>> wide(queries.size());
  each_table([&](std::size_t t) {
    wide[t] = wide_rows(out, t);
    auto& [keys, occurrences, features, probe] = all[t];
    keys = Buffer<Key>(in.keys_of(t));
    occurrences = Buffer<std::uint32_t>(keys.size());
    for (const auto& [rank, count, first, word] : in.of(t)) {
      for (std::size_t i = 0; i < count; ++i) {
        const auto request = record_at<Request>(&requested[word + (i * words_in<Request>)]);
        keys[first + i] = request.key;
        occurrences[first + i] = request.occurrences;
      }
      float* const rows = place_for(words + out.of(t)[rank].first_word, wide[t], first * dims[t]);
      features.push_back(
          {.keys = std::span(keys).subspan(first, count), .out = {rows, count, dims[t]}});
    }
    own[t] = {queries[t].table, features, std::nullopt, queries[t].insert, &probe, occurrences};
  });
  forward(own);
  narrow(out, wide, [&](const Layout::Part& part) { return words + part.first_word; });

  for (std::size_t t = 0; t < queries.size(); ++t) {
    const Probe::Record& record = *Internals::record(all[t].probe);
    std::vector<float> absent(dims[t]);
    if (const auto& key = asked[t].default_key) {
      own[t].table->lookup({&*key, 1}, absent, {.insert = false});
    }
    Buffer<Slot> slots(record.keys);
    on_device(own[t].table->device(),
              [&](Queue& queue) { queue.transfer(record.slots, std::span(slots)); });
    for (const auto& [rank, count, first, word] : out.of(t)) {
      float* at = words + word + row_words(t, count);
      for (const Slot slot : std::span(slots).subspan(first, count)) put_record(slot, at++);
      put_record(Stamp{record.numbering, record.epoch}, at);
      std::ranges::copy(absent, at + words_in<Stamp>);
    }
  }
}

Message Exchange::serve(std::span<const float> requests) {
  Impl& x = *impl_;
  const Layout layout = x.rows(x.served_counts);
  Message message = layout.message(x.rows(x.counts));
  try {
    x.serve(requests, layout, message.words.data());
  } catch (...) {
    x.failure = std::current_exception();
    std::ranges::fill(message.words, 0.0F);
  }
  return message;
}

void Exchange::read(std::span<const float> rows) {
  Impl& x = *impl_;
  if (x.failure) std::rethrow_exception(x.failure);
  const Layout layout = x.rows(x.counts);
  check_size("rows", rows.size(), layout.words(), 1);
  copy_rows([&](const auto& add) {
    for (std::size_t t = 0; t < x.dims.size(); ++t) {
      const std::size_t dim = x.dims[t];
      x.asked[t].rows = Buffer<float>((first_slot + x.asked[t].keys.size()) * dim);
      for (const auto& [rank, count, first, word] : layout.of(t)) {
        add(count, {&rows[word], dim, x.sent_as},
            {x.asked[t].rows.data() + ((first_slot + first) * dim), dim});
      }
    }
  });
  x.each_table([&](std::size_t t) {
    Asked& own = x.asked[t];
    const std::size_t dim = x.dims[t];
    own.served_slots = Buffer<Slot>(own.keys.size());
    std::fill_n(own.rows.begin(), first_slot * dim, 0.0F);
    const float* absent = nullptr;  // Only the default key's owner knows that row.
    for (const auto& [rank, count, first, word] : layout.of(t)) {
      const float* at = &rows[word] + x.row_words(t, count);
      for (std::size_t i = 0; i < count; ++i) own.served_slots[first + i] = record_at<Slot>(at++);
      if (own.stamps.emplace_back(record_at<Stamp>(at)).numbering == 0) {
        fail<std::runtime_error>("the lookup failed in the shard of rank {}, whose error says why",
                                 rank);
      }
      if (own.default_key && owner_of(*own.default_key, x.ranks) == rank)
        absent = at + words_in<Stamp>;
    }
    for (std::size_t i = 0; absent != nullptr && i < own.keys.size(); ++i) {
      if (own.served_slots[i] == absent_slot)
        std::copy_n(absent, dim, &own.rows[(first_slot + i) * dim]);
    }
  });
  on_device({}, [&](Queue& queue) { pipeline::read(queue, x.lookups()); });
  for (Asked& own : x.asked) {
    if (!own.record.weighted) own.rows = {};
  }
}

Message Exchange::gradients(std::span<const Backward> queries,
                            std::span<const std::uint32_t> numbers) const {
  const Impl& x = *impl_;
  if (!x.training) fail<std::logic_error>("this exchange was not made for training");
  check_size("grads", queries.size(), x.queries.size(), 1);
  check_size("numbers", numbers.size(), x.queries.size(), 1);
  std::vector<Gradient::Part> sums(queries.size());
  std::vector<pipeline::Differential> tables;
  for (const auto& [query, own, sum] : std::views::zip(queries, x.asked, sums)) {
    check_backward(query, own.record);
    const bool used = query.for_table && std::ranges::any_of(query.grads, &Grads::has_value);
    tables.push_back({&own.record,
                      &query,
                      {own.rows.data(), own.record.dim},
                      first_slot + own.keys.size(),
                      used ? &sum : nullptr,
                      true});
  }
  on_device({}, [&](Queue& queue) { pipeline::backward(queue, tables); });

  const Layout layout(x.counts, queries.size(), [&](std::size_t t, std::size_t keys) {
    return tables[t].part ? words_in<GradientHead> + keys + x.row_words(t, keys) : 0;
  });
  Message message = layout.message(layout);
  message.received.clear();
  const auto rows_of = [&](const Layout::Part& part) {
    return &message.words[part.first_word] + words_in<GradientHead> + part.count;
  };
  std::vector<Buffer<float>> wide(queries.size());
  x.each_table([&](std::size_t t) {
    if (tables[t].part == nullptr) return;
    const Asked& own = x.asked[t];
    const std::size_t dim = x.dims[t];
    Buffer<float*> places(own.keys.size());
    wide[t] = x.wide_rows(layout, t);
    for (const auto& [rank, count, first, word] : layout.of(t)) {
      put_record(GradientHead{numbers[t], static_cast<std::uint32_t>(count), own.stamps.at(rank)},
                 &message.words[word]);
      float* const slots = &message.words[word] + words_in<GradientHead>;
      float* const rows = x.place_for(rows_of(layout.of(t)[rank]), wide[t], first * dim);
      for (std::size_t i = 0; i < count; ++i) {
        put_record(own.served_slots[first + i], slots + i);
        places[first + i] = rows + (i * dim);
      }
    }
    for (std::size_t i = 0; i < sums[t].rows; ++i) {
      const auto* const row = static_cast<const float*>(sums[t].values.from_row(i).data);
      std::transform(row, row + dim, places[sums[t].terms.slots[i] - first_slot],
                     [share = 1 / static_cast<float>(x.ranks)](float sum) { return sum * share; });
    }
  });
  x.narrow(layout, wide, rows_of);
  return message;
}

}  // namespace keyrow
