#include "keyrow/exchange.h"

#include <cstring>
#include <numeric>

#include "collection/each_table.h"
#include "runtime/error.h"
#include "table/checks.h"
#include "table/cpu/backward.h"
#include "table/cpu/index.h"
#include "table/cpu/reading.h"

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
  cpu::Reading reading;
  Buffer<Key> keys;
  std::vector<std::uint32_t> occurrences;
  Buffer<float> rows;

  // Fills in the keys for each rank, at `counts[rank * stride]`.
  void number(const Query& query, std::optional<Key> padding_key, std::size_t ranks,
              std::int64_t* counts, std::size_t stride) {
    Buffer<Row>& numbers = reading.rows = Buffer<Row>(query.keys.size());
    Buffer<Key> room(numbers.size());
    const auto distinct = cpu::number_distinct(query.keys, padding_key, numbers, room);

    std::vector<Row> next(ranks + 1);
    for (const Key key : distinct) ++next[owner_of(key, ranks) + 1];
    for (std::size_t rank = 0; rank < ranks; ++rank) counts[rank * stride] = next[rank + 1];
    std::partial_sum(next.begin(), next.end(), next.begin());
    keys = Buffer<Key>(distinct.size());
    Buffer<Row> place(distinct.size());
    for (std::size_t i = 0; i < distinct.size(); ++i) {
      place[i] = next[owner_of(distinct[i], ranks)]++;
      keys[place[i]] = distinct[i];
    }
    occurrences.resize(distinct.size());
    for (Row& row : numbers) {
      if (row == padding_row) continue;
      ++occurrences[place[row - first_row]];
      row = first_row + place[row - first_row];
    }
  }
};

}  // namespace

std::size_t owner_of(Key key, std::size_t ranks) {
  return ((mix(static_cast<std::uint64_t>(key)) >> 32) * ranks) >> 32;
}

struct Exchange::Impl {
  void each(const Layout& parts, const auto& work) const {
    each_table(queries, [&](std::size_t t) { return parts.keys_of(t); }, work);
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
  check_queries(queries);
  Impl& x = *impl_;
  std::vector<std::optional<Key>> paddings;
  for (const auto& [table, keys, offsets, out, options] : queries) {
    const std::size_t dim = x.dims.emplace_back(table->dim());
    const bool padded = paddings.emplace_back(table->options().padding_key).has_value();
    x.asked.push_back({offsets ? cpu::Reading(dim, keys.size(), *offsets, options, training, padded)
                               : cpu::Reading(dim, keys.size())});
  }
  x.counts.resize(ranks * queries.size());
  x.probes.resize(queries.size());
  each_table(
      queries, [&](std::size_t t) { return queries[t].keys.size(); },
      [&](std::size_t t) {
        x.asked[t].number(queries[t], paddings[t], ranks, &x.counts[t], queries.size());
      });
  x.mine = Layout(x.counts, x.dims);
}

Exchange::Exchange(Exchange&&) noexcept = default;
Exchange& Exchange::operator=(Exchange&&) noexcept = default;
Exchange::~Exchange() = default;

Buffer<std::int64_t> Exchange::counts() const { return Buffer<std::int64_t>(impl_->counts); }

Buffer<std::uint32_t> Exchange::requests() const {
  Buffer<std::uint32_t> message(impl_->mine.keys() * request_words);
  impl_->each(impl_->mine, [&](std::size_t t) {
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

Buffer<float> Exchange::serve(std::span<const std::int64_t> counts,
                              std::span<const std::uint32_t> requests) {
  Impl& x = *impl_;
  check_size("counts", counts.size(), x.ranks, x.queries.size());
  x.theirs = Layout(counts, x.dims);
  check_size("requests", requests.size(), x.theirs.keys(), request_words);
  Buffer<float> message(x.theirs.floats());
  x.each(x.theirs, [&](std::size_t t) {
    Buffer<Key> keys(x.theirs.keys_of(t));
    Buffer<std::uint32_t> occurrences(keys.size());
    x.theirs.each(t, [&](const Part& part) {
      for (std::size_t i = 0; i < part.count; ++i) {
        const std::uint32_t* const request = &requests[(part.first_key + i) * request_words];
        std::memcpy(&keys[part.in_table + i], request, sizeof(Key));
        occurrences[part.in_table + i] = request[2];
      }
    });
    Table& table = *x.queries[t].table;
    const std::size_t dim = x.dims[t];
    const LookupOptions options{.insert = x.queries[t].options.insert,
                                .probe = x.training ? &x.probes[t] : nullptr,
                                .occurrences = occurrences};
    if (table.device().is_gpu()) {
      Buffer<float> rows(keys.size() * dim);
      table.lookup(keys, rows, options);
      return x.theirs.each(t, [&](const Part& part) {
        std::copy_n(rows.data() + (part.in_table * dim), part.count * dim,
                    message.data() + part.first_float);
      });
    }
    const auto reply = [&](const RowSource& from) {
      x.theirs.each(t, [&](const Part& part) {
        cpu::gather({.data = from.values, .dtype = from.dtype}, dim,
                    from.rows.subspan(part.in_table, part.count),
                    {message.data() + part.first_float});
      });
    };
    table.read(keys, reply, options);
  });
  return message;
}

void Exchange::read(std::span<const float> rows) {
  Impl& x = *impl_;
  check_size("rows", rows.size(), x.mine.floats(), 1);
  x.each(x.mine, [&](std::size_t t) {
    const std::size_t dim = x.dims[t];
    Buffer<float> table((first_row + x.mine.keys_of(t)) * dim);
    std::fill_n(table.begin(), first_row * dim, 0.0F);
    x.mine.each(t, [&](const Part& part) {
      std::ranges::copy(rows.subspan(part.first_float, part.count * dim),
                        table.data() + ((first_row + part.in_table) * dim));
    });
    x.asked[t].reading.read({table.data()}, x.queries[t].out.data());
    if (x.queries[t].options.weights) x.asked[t].rows = std::move(table);
  });
}

Buffer<float> Exchange::gradients(std::span<const Grads> grads) const {
  const Impl& x = *impl_;
  if (!x.training) fail<std::logic_error>("this exchange was not made for training");
  check_size("grads", grads.size(), x.queries.size(), 1);
  Buffer<float> message(x.mine.floats() + x.counts.size());
  x.each(x.mine, [&](std::size_t t) {
    const std::size_t dim = x.dims[t];
    const Grads& given = grads[t];
    Buffer<float*> places(x.mine.keys_of(t));
    x.mine.each(t, [&](const Part& part) {
      float* const first = message.data() + part.shift + part.first_float;
      message[part.flag] = given ? 1 : 0;
      if (!given) std::fill_n(first, part.count * dim, 0.0F);
      for (std::size_t i = 0; i < part.count; ++i) places[part.in_table + i] = first + (i * dim);
    });
    if (!given) return;
    check_size("grads", given->rows * dim, x.asked[t].reading.outputs, dim);
    cpu::Part sums = x.asked[t].reading.backward(*given);
    if (!sums.coalesced) sums = cpu::coalesce(sums.terms(), dim);
    for (std::size_t i = 0; i < sums.rows.size(); ++i) {
      std::transform(&sums.values[i * dim], &sums.values[i * dim] + dim,
                     places[sums.rows[i] - first_row],
                     [share = 1 / static_cast<float>(x.ranks)](float sum) { return sum * share; });
    }
  });
  return message;
}

std::vector<std::optional<Gradient>> Exchange::backward(std::span<const float> gradients) const {
  const Impl& x = *impl_;
  check_size("gradients", gradients.size(), x.theirs.floats() + x.counts.size(), 1);
  std::vector<std::optional<Gradient>> results(x.queries.size());
  x.each(x.theirs, [&](std::size_t t) {
    const std::size_t dim = x.dims[t];
    Buffer<float> grads(x.theirs.keys_of(t) * dim);
    bool any = false;
    x.theirs.each(t, [&](const Part& part) {
      any = any || gradients[part.flag] != 0;
      std::ranges::copy(gradients.subspan(part.shift + part.first_float, part.count * dim),
                        grads.data() + (part.in_table * dim));
    });
    if (any) results[t] = x.queries[t].table->backward(x.probes[t], grads);
  });
  return results;
}

void Exchange::backward_weights(std::size_t query, std::span<const float> grads,
                                std::span<float> out) const {
  const Asked& asked = impl_->asked.at(query);
  check_weight_gradients(asked.reading, impl_->dims[query], grads, out);
  asked.reading.weight_gradients({asked.rows.data()}, grads.data(), out.data());
}

}  // namespace keyrow
