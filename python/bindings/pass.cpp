// A forward pass over a group of tables, local or sharded, and its backward pass.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <numeric>
#include <ranges>
#include <unordered_map>

#include "arrays.h"
#include "bindings.h"
#include "keyrow/exchange.h"
#include "runtime/error.h"
#include "settings.h"
#include "table/checks.h"

namespace keyrow::python {
namespace {

// Python lists features in the order of their results, and the library takes them by table.
struct Place {
  std::size_t query = 0;
  std::size_t feature = 0;  // Among those of all queries, end to end.
  std::size_t result = 0;
  std::size_t column = 0;
  Shape keys;
};

struct Result {
  Shape shape;
  Kind kind;
  Allocation<float> memory;

  [[nodiscard]] std::size_t rows() const {
    return std::reduce(shape.begin(), shape.end() - 1, 1UZ, std::multiplies());
  }
};

class Pass {
 public:
  // The lists have an entry for each feature, which is (keys, offsets, weights, starts_only). The
  // caller keeps those arrays until it has the results. With `ranks` not 0, the tables are shards.
  Pass(const nb::list& tables, const nb::list& modes, const nb::list& inserts,
       const nb::list& features, bool concat, bool training, std::size_t ranks, nb::handle sent_as)
      : sharded_(ranks != 0), tables_(tables), places_(tables.size()), features_(tables.size()) {
    group_by_table(modes, inserts);
    if (sharded_) {
      exchange_device_ = exchange_device(std::ranges::to<std::vector<const Table*>>(
          std::views::transform(queries_, &Query::table)));
    }
    for (std::size_t f = 0; f < places_.size(); ++f) take(features[f], places_[f], concat);
    for (Result& result : results_) result.memory = {result.kind, result.shape};
    for (const Place& place : places_) {
      const Result& result = results_[place.result];
      Output& out = features_[place.feature].out;
      out.data = result.memory.span.empty() ? nullptr : &result.memory.span[place.column];
      out.stride = result.shape.back();
    }
    probes_.resize(training ? queries_.size() : 0);
    for (std::size_t q = 0; q < probes_.size(); ++q) queries_[q].probe = &probes_[q];
    if (!sharded_) return;
    const Dtype dtype = to_dtype(sent_as);
    without_gil([&] { exchange_.emplace(queries_, ranks, training, dtype); });
  }

  Pass(const Pass&) = delete;
  Pass& operator=(const Pass&) = delete;
  ~Pass() = default;

  nb::list forward() {
    without_gil([&] { keyrow::forward(queries_); });
    return results();
  }

  // `grads` has an entry for each result. `wanted` has one for each feature's table, and then one
  // for the weights of each feature that has some. So has the list that comes back.
  nb::list backward(const nb::list& grads, const nb::tuple& wanted) const {
    const Backwards asked = backwards(grads, wanted);
    return answer(without_gil([&] { return keyrow::backward(asked.queries); }), asked, wanted);
  }

  // The same two passes for shards. swap_counts takes an array [ranks, tables], and
  // all_to_all(message, sent, received) the number of elements for and from each rank.
  nb::list exchange_forward(nb::handle swap_counts, nb::handle all_to_all) {
    Exchange& exchange = exchange_.value();
    const auto swapped = [&](const Message& message) {
      return all_to_all(as_tensor(message), message.sent, message.received);
    };
    const nb::object counts = swap_counts(flat(exchange.counts()));
    const auto served = Input<std::int64_t>(counts, "counts").span();
    const nb::object requests = swapped(without_gil([&] { return exchange.requests(served); }));
    const auto keys = Input<float>(requests, "requests", exchange_device_).span();
    const nb::object rows = swapped(without_gil([&] { return exchange.serve(keys); }));
    const auto floats = Input<float>(rows, "rows", exchange_device_).span();
    without_gil([&] { exchange.read(floats); });
    return results();
  }

  // `numbers` has one for each feature's table. Returns the heads, the rows, the size of each
  // rank's part of those, and the list of backward() with None for the tables.
  nb::tuple exchange_backward(const nb::list& grads, const nb::tuple& wanted,
                              const std::vector<std::uint32_t>& numbers) const {
    const Backwards asked = backwards(grads, wanted);
    std::vector<std::uint32_t> by_query(queries_.size());
    for (std::size_t f = 0; f < places_.size(); ++f) by_query[places_[f].query] = numbers.at(f);
    auto [heads, rows] =
        without_gil([&] { return exchange_.value().gradients(asked.queries, by_query); });
    return nb::make_tuple(
        flat(std::move(heads)), as_tensor(rows), rows.sent,
        answer(std::vector<std::optional<Gradient>>(queries_.size()), asked, wanted));
  }

 private:
  using Sizes = std::vector<std::size_t>;

  struct Backwards {
    std::vector<Backward> queries;
    std::vector<Grads> grads;
    std::vector<Allocation<float>> for_weights;  // For each query, if any feature has weights.
  };

  void group_by_table(const nb::list& modes, const nb::list& inserts) {
    std::unordered_map<const Table*, std::size_t> numbers;
    Sizes counts;
    for (std::size_t f = 0; f < places_.size(); ++f) {
      const Query query{
          .table = nb::cast<Table*>(tables_[f]),
          .mode = modes[f].is_none() ? std::nullopt : std::optional(to_pooling(modes[f])),
          .insert = nb::cast<bool>(inserts[f])};
      const auto [found, is_new] = numbers.try_emplace(query.table, queries_.size());
      const std::size_t q = found->second;
      if (is_new) {
        queries_.push_back(query);
        counts.push_back(0);
      } else if (queries_[q].mode != query.mode || queries_[q].insert != query.insert) {
        fail("tied tables in one collection need one mode, and must all train or all not");
      }
      places_[f].query = q;
      places_[f].feature = counts[q]++;
    }
    for (std::size_t q = 0, first = 0; q < queries_.size(); first += counts[q++]) {
      queries_[q].features = std::span(features_).subspan(first, counts[q]);
    }
    for (Place& place : places_) place.feature += first_feature(place.query);
  }

  void take(nb::handle given, Place& place, bool concat) {
    const Query& query = queries_[place.query];
    const Device device = device_of(query);
    const auto parts = nb::cast<nb::tuple>(given);
    Input<Key> keys(parts[0], "keys", device);
    Feature& feature = features_[place.feature];
    feature.keys = keys.span();
    if (!parts[1].is_none()) {
      feature.offsets = Input<std::int64_t>(parts[1], "offsets", device).span();
      feature.starts_only = nb::cast<bool>(parts[3]);
    }
    if (!parts[2].is_none()) {
      feature.weights = Input<float>(parts[2], "weights", device).span();
      weighted_.push_back(&place);
    }
    kind_ = keys.kind;
    place.keys = std::move(keys.shape);

    Shape shape = !query.mode       ? place.keys
                  : feature.offsets ? Shape{bag_count(feature.offsets->size(), feature.starts_only)}
                                    : Shape{place.keys.at(0)};
    if (concat) check_joins(shape);
    if (!concat || results_.empty()) {
      shape.push_back(0);
      results_.push_back({.shape = std::move(shape), .kind = kind_});
    }
    Result& result = results_.back();
    place.result = results_.size() - 1;
    place.column = std::exchange(result.shape.back(), result.shape.back() + query.table->dim());
    feature.out.rows = result.rows();
  }

  void check_joins(const Shape& samples) const {
    if (samples.size() != 1) {
      fail("concat needs one row a sample, so with mode None a feature must have one axis");
    }
    if (!results_.empty() && results_[0].shape[0] != samples[0]) {
      fail("concat needs as many samples of each feature, got {} and {}", results_[0].shape[0],
           samples[0]);
    }
  }

  nb::list results() {
    nb::list list;
    for (Result& result : results_) list.append(result.memory.wrap());
    return list;
  }

  // Where a tensor has to be copied, the copy takes its place in the list.
  Backwards backwards(const nb::list& tensors, const nb::tuple& wanted) const {
    Backwards asked{.grads = std::vector<Grads>(features_.size())};
    asked.queries.reserve(queries_.size());
    for (std::size_t q = 0; q < queries_.size(); ++q) {
      const Query& query = queries_[q];
      asked.queries.push_back(
          {.table = query.table,
           .probe = query.probe,
           .grads = std::span(asked.grads).subspan(first_feature(q), query.features.size()),
           .for_table = false});
    }
    Grads whole;
    for (std::size_t f = 0; f < places_.size(); ++f) {
      const Place& place = places_[f];
      if (place.column == 0) whole = gradient_of(tensors, place);
      if (!whole) continue;
      OutputGradient& own = asked.grads[place.feature].emplace(*whole);
      if (own.rows != 0) own.data += place.column;
      asked.queries[place.query].for_table |= nb::cast<bool>(wanted[f]);
    }
    asked.for_weights.resize(weighted_.empty() ? 0 : queries_.size());
    for (std::size_t w = 0; w < weighted_.size(); ++w) {
      const Place& place = *weighted_[w];
      const std::size_t q = place.query;
      if (!asked.for_weights[q].span.empty() || !wants_weights(w, asked, wanted)) continue;
      asked.for_weights[q] = {results_[place.result].kind,
                              {keys_before(q, queries_[q].features.size())}};
      asked.queries[q].for_weights = asked.for_weights[q].span;
    }
    return asked;
  }

  Grads gradient_of(const nb::list& tensors, const Place& place) const {
    if (tensors[place.result].is_none()) return std::nullopt;
    const Shape& shape = results_[place.result].shape;
    const Device device = device_of(queries_[place.query]);
    if (const Grads grads = as_output_gradient(tensors[place.result], shape, device)) return grads;
    tensors[place.result] = tensors[place.result].attr("contiguous")();
    return as_output_gradient(tensors[place.result], shape, device);
  }

  // A table's gradient goes to the first of its features that wants it.
  nb::list answer(std::vector<std::optional<Gradient>> gradients, const Backwards& asked,
                  const nb::tuple& wanted) const {
    nb::list list;
    for (std::size_t f = 0; f < places_.size(); ++f) {
      std::optional<Gradient>& gradient = gradients[places_[f].query];
      if (gradient && nb::cast<bool>(wanted[f])) {
        list.append(std::move(*gradient));
        gradient.reset();
      } else {
        list.append(nb::none());
      }
    }
    for (std::size_t w = 0; w < weighted_.size(); ++w) {
      const Place& place = *weighted_[w];
      const std::size_t first =
          keys_before(place.query, place.feature - first_feature(place.query));
      list.append(wants_weights(w, asked, wanted)
                      ? asked.for_weights[place.query].wrap_part(first, place.keys)
                      : nb::none());
    }
    return list;
  }

  bool wants_weights(std::size_t w, const Backwards& asked, const nb::tuple& wanted) const {
    return asked.grads[weighted_[w]->feature] && nb::cast<bool>(wanted[places_.size() + w]);
  }

  [[nodiscard]] std::size_t first_feature(std::size_t query) const {
    return static_cast<std::size_t>(queries_[query].features.data() - features_.data());
  }

  [[nodiscard]] std::size_t keys_before(std::size_t query, std::size_t feature) const {
    return std::ranges::fold_left(
        queries_[query].features.first(feature), 0UZ,
        [](std::size_t sum, const Feature& earlier) { return sum + earlier.keys.size(); });
  }

  // Where a query's arrays may be, beside the CPU.
  [[nodiscard]] Device device_of(const Query& query) const {
    return sharded_ ? exchange_device_ : query.table->device();
  }

  template <class T>
  nb::object flat(Buffer<T> buffer) const {
    const Shape shape{buffer.size()};
    return kind_on({}).wrap(std::move(buffer), shape);
  }

  [[nodiscard]] nb::object as_tensor(const Message& message) const {
    return kind_on(exchange_device_)
        .wrap(message.words.data(), nb::dtype<float>(), {message.words.size()}, message.owner);
  }

  [[nodiscard]] Kind kind_on(Device device) const {
    Kind kind = kind_;
    kind.device = device;
    return kind;
  }

  bool sharded_;
  Device exchange_device_;
  nb::list tables_;  // Kept alive for the backward pass.
  Kind kind_;
  std::vector<Place> places_;
  std::vector<const Place*> weighted_;
  std::vector<Feature> features_;
  std::vector<Query> queries_;
  std::vector<Probe> probes_;
  std::vector<Result> results_;
  std::optional<Exchange> exchange_;
};

// Keys, or (keys, starts), as a feature, if they are of `type` and need no conversion. Else None.
// Python's own checks would cost more than a small feature's lookup.
nb::object ready_feature(nb::handle value, bool pooled, nb::handle type) {
  const auto axes = [&](nb::handle array) {
    return array.type().is(type) ? axes_if_ready(array, nb::dtype<Key>()) : std::nullopt;
  };
  if (!nb::isinstance<nb::tuple>(value)) {
    const auto found = axes(value);
    if (!found || (pooled && *found != 1 && *found != 2)) return nb::none();
    return nb::make_tuple(value, nb::none(), nb::none(), true);
  }
  const auto pair = nb::borrow<nb::tuple>(value);
  if (!pooled || pair.size() != 2 || axes(pair[0]) != 1 || axes(pair[1]) != 1) return nb::none();
  return nb::make_tuple(pair[0], pair[1], nb::none(), true);
}

std::vector<std::optional<Gradient>> received(const std::vector<const Table*>& tables,
                                              nb::handle head_array, nb::handle row_array,
                                              nb::handle sent_as) {
  const Dtype dtype = to_dtype(sent_as);
  const auto heads = Input<float>(head_array, "heads").span();
  const auto rows = Input<float>(row_array, "rows", exchange_device(tables)).span();
  return without_gil([&] { return receive_gradients(tables, heads, rows, dtype); });
}

// On the CPU keyrow reuses its blocks, where PyTorch's would be new pages in each step.
nb::object empty_message(nb::handle like, std::size_t words) {
  Kind kind(like);
  kind.view(like);
  return Allocation<float>(kind, {words}).wrap();
}

nb::object owners(nb::handle key_array, std::size_t ranks) {
  const Input<Key> keys(key_array, "keys");
  Buffer<std::int64_t> out(keys.span().size());
  std::ranges::transform(keys.span(), out.begin(), [&](Key key) { return owner_of(key, ranks); });
  return keys.kind.wrap(std::move(out), keys.shape);
}

}  // namespace

void bind_pass(nb::module_& module) {
  using List = const nb::list&;
  nb::class_<Pass>(module, "Pass")
      .def(nb::init<List, List, List, List, bool, bool, std::size_t, nb::handle>())
      .def("forward", &Pass::forward)
      .def("backward", &Pass::backward)
      .def("exchange_forward", &Pass::exchange_forward)
      .def("exchange_backward", &Pass::exchange_backward);
  module.def("ready_feature", ready_feature, nb::arg().none(), nb::arg(), nb::arg());
  module.def("receive_gradients", received, nb::arg().none(), nb::arg(), nb::arg(), nb::arg());
  module.def("empty_message", empty_message);
  module.def("owners", owners);
}

}  // namespace keyrow::python
