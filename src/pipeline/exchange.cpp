#include "keyrow/exchange.h"

#include <cstring>
#include <numeric>
#include <ranges>

#include "pipeline/backward.h"
#include "pipeline/resolve.h"
#include "runtime/error.h"
#include "runtime/parallel.h"
#include "table/checks.h"
#include "table/hash.h"

namespace keyrow {
namespace {

constexpr std::size_t request_words = 3;

// Where each part lies in a message of rows, and in one of keys.
class Layout {
 public:
  Layout() = default;
  Layout(std::span<const std::int64_t> counts, std::span<const std::size_t> dims)
      : tables_(dims.size()), keys_{0}, floats_{0}, totals_(tables_) {
    for (std::size_t i = 0; i < counts.size(); ++i) {
      const auto count = static_cast<std::size_t>(counts[i]);
      check_batch("keys", count);
      keys_.push_back(keys_.back() + count);
      floats_.push_back(floats_.back() + (count * dims[i % tables_]));
      totals_[i % tables_] += count;
    }
  }

  [[nodiscard]] std::size_t keys() const { return keys_.back(); }
  [[nodiscard]] std::size_t floats() const { return floats_.back(); }
  [[nodiscard]] std::size_t keys_of(std::size_t table) const { return totals_[table]; }

  struct Part {
    std::size_t count;
    std::size_t in_table;  // Keys of this table in the parts of earlier ranks.
    std::size_t first_key;
    std::size_t first_float;
    std::size_t flag;  // In a message of gradients, which has `shift` more floats before this part.
    std::size_t shift;
  };

  void each(std::size_t table, const auto& visit) const {
    std::size_t in_table = 0;
    for (std::size_t i = table; i + 1 < keys_.size(); i += tables_) {
      const std::size_t count = keys_[i + 1] - keys_[i];
      visit(
          Part{count, in_table, keys_[i], floats_[i], floats_[i - table] + i, i - table + tables_});
      in_table += count;
    }
  }

 private:
  std::size_t tables_ = 0;
  std::vector<std::size_t> keys_;
  std::vector<std::size_t> floats_;
  std::vector<std::size_t> totals_;
};

using Part = Layout::Part;

// One query as the asking rank sees it: over a small table of its distinct keys, in owner order.
struct Asked {
  std::optional<Key> padding_key;
  Probe::Record record;
  std::vector<Target> outputs = {};
  Buffer<Key> keys = {};
  Buffer<std::uint32_t> occurrences = {};
  Buffer<float> rows = {};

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

  std::vector<Query> queries;
  std::size_t ranks;
  bool training;
  std::vector<std::size_t> dims;
  std::vector<std::int64_t> counts;
  std::vector<Asked> asked;
  Layout mine;
  Layout theirs;
  std::vector<Probe> probes;
};

Exchange::Exchange(std::span<const Query> queries, std::size_t ranks, bool training)
    : impl_(std::make_unique<Impl>(Impl{{queries.begin(), queries.end()}, ranks, training})) {
  if (ranks == 0 || ranks >> 32 != 0) fail("ranks must be from 1 to 2^32 - 1, got {}", ranks);
  Impl& x = *impl_;
  const auto memory = std::make_shared<Arena>();
  for (const Query& query : queries) {
    const std::size_t dim = x.dims.emplace_back(query.table->dim());
    check_query(query, dim);
    x.asked.push_back({query.table->options().padding_key, {.dim = dim, .memory = memory}});
  }
  x.counts.resize(ranks * queries.size());
  x.probes.resize(queries.size());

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
  x.mine = Layout(x.counts, x.dims);
}

Exchange::Exchange(Exchange&&) noexcept = default;
Exchange& Exchange::operator=(Exchange&&) noexcept = default;
Exchange::~Exchange() = default;

Buffer<std::int64_t> Exchange::counts() const { return Buffer<std::int64_t>(impl_->counts); }

Buffer<std::uint32_t> Exchange::requests() const {
  Buffer<std::uint32_t> message(impl_->mine.keys() * request_words);
  impl_->each_table([&](std::size_t t) {
    const Asked& asked = impl_->asked[t];
    impl_->mine.each(t, [&](const Part& part) {
      for (std::size_t i = 0; i < part.count; ++i) {
        std::uint32_t* const request = &message[(part.first_key + i) * request_words];
        std::memcpy(request, &asked.keys[part.in_table + i], sizeof(Key));
        request[2] = asked.occurrences[part.in_table + i];
      }
    });
  });
  return message;
}

// Each rank's part of a table is one of its features, whose rows go straight into the message.
Buffer<float> Exchange::serve(std::span<const std::int64_t> counts,
                              std::span<const std::uint32_t> requests) {
  Impl& x = *impl_;
  check_size("counts", counts.size(), x.ranks, x.queries.size());
  x.theirs = Layout(counts, x.dims);
  check_size("requests", requests.size(), x.theirs.keys(), request_words);
  Buffer<float> message(x.theirs.floats());
  Buffer<Key> keys(x.theirs.keys());
  std::vector<Buffer<std::uint32_t>> occurrences(x.queries.size());
  std::vector<Feature> features(counts.size());
  std::vector<Query> queries(x.queries.size());
  x.each_table([&](std::size_t t) {
    occurrences[t] = Buffer<std::uint32_t>(x.theirs.keys_of(t));
    Feature* feature = &features[t * x.ranks];
    queries[t] = {x.queries[t].table,
                  {feature, x.ranks},
                  std::nullopt,
                  x.queries[t].insert,
                  x.training ? &x.probes[t] : nullptr,
                  occurrences[t]};
    x.theirs.each(t, [&](const Part& part) {
      for (std::size_t i = 0; i < part.count; ++i) {
        const std::uint32_t* const request = &requests[(part.first_key + i) * request_words];
        std::memcpy(&keys[part.first_key + i], request, sizeof(Key));
        occurrences[t][part.in_table + i] = request[2];
      }
      *feature++ = {.keys = std::span(keys).subspan(part.first_key, part.count),
                    .out = {message.data() + part.first_float, part.count, x.dims[t]}};
    });
  });
  forward(queries);
  return message;
}

void Exchange::read(std::span<const float> rows) {
  Impl& x = *impl_;
  check_size("rows", rows.size(), x.mine.floats(), 1);
  on_device({}, [&](Queue& queue) {
    queue.launch<Move>([&](const auto& add) {
      for (std::size_t t = 0; t < x.asked.size(); ++t) {
        const std::size_t dim = x.dims[t];
        Buffer<float>& table = x.asked[t].rows =
            Buffer<float>((first_slot + x.mine.keys_of(t)) * dim);
        std::fill_n(table.begin(), first_slot * dim, 0.0F);
        x.mine.each(t, [&](const Part& part) {
          add(Copy{.count = {part.count},
                   .dim = dim,
                   .from = {rows.data() + part.first_float, dim},
                   .to = Target{table.data(), dim}.from_row(first_slot + part.in_table)});
        });
      }
    });
    pipeline::read(queue, x.lookups());
  });
  for (Asked& own : x.asked) {
    if (!own.record.weighted) own.rows = {};
  }
}

Buffer<float> Exchange::gradients(std::span<const Backward> queries) const {
  const Impl& x = *impl_;
  if (!x.training) fail<std::logic_error>("this exchange was not made for training");
  check_size("grads", queries.size(), x.queries.size(), 1);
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

  Buffer<float> message(x.mine.floats() + x.counts.size());
  x.each_table([&](std::size_t t) {
    const std::size_t dim = x.dims[t];
    const bool used = tables[t].part != nullptr;
    Buffer<float*> places(x.mine.keys_of(t));
    x.mine.each(t, [&](const Part& part) {
      float* const first = message.data() + part.shift + part.first_float;
      message[part.flag] = used ? 1 : 0;
      if (!used) std::fill_n(first, part.count * dim, 0.0F);
      for (std::size_t i = 0; i < part.count; ++i) places[part.in_table + i] = first + (i * dim);
    });
    for (std::size_t i = 0; i < sums[t].rows; ++i) {
      const auto* const row = static_cast<const float*>(sums[t].values.from_row(i).data);
      std::transform(row, row + dim, places[sums[t].terms.slots[i] - first_slot],
                     [share = 1 / static_cast<float>(x.ranks)](float sum) { return sum * share; });
    }
  });
  return message;
}

std::vector<std::optional<Gradient>> Exchange::backward(std::span<const float> gradients) const {
  const Impl& x = *impl_;
  check_size("gradients", gradients.size(), x.theirs.floats() + x.counts.size(), 1);
  std::vector<Grads> grads(x.counts.size());
  std::vector<Backward> queries;
  for (std::size_t t = 0; t < x.queries.size(); ++t) {
    Grads* feature = &grads[t * x.ranks];
    Backward& query =
        queries.emplace_back(x.queries[t].table, &x.probes[t], std::span(feature, x.ranks), false);
    x.theirs.each(t, [&](const Part& part) {
      query.for_table = query.for_table || gradients[part.flag] != 0;
      *feature++ =
          OutputGradient{gradients.data() + part.shift + part.first_float, part.count, x.dims[t]};
    });
  }
  return keyrow::backward(queries);
}

}  // namespace keyrow
