// Forward and backward passes over many tables, local or sharded, and their optimizer step.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "bags.h"
#include "bindings.h"
#include "keyrow/exchange.h"
#include "settings.h"
#include "table/checks.h"

namespace keyrow::python {
namespace {

// A table's features, end to end.
struct Joined {
  nb::object table;  // Kept alive for the backward pass.
  std::vector<Key> keys;
  std::vector<std::int64_t> offsets{0};
  std::size_t outputs = 0;
  Buffer<float> out;
  Probe probe;
};

class Pass {
 public:
  // Each request is (table, mode or None, insert, weights or None, features), and each feature is
  // (keys, offsets or None, starts_only). With `ranks` not 0, the tables are shards.
  Pass(const nb::list& requests, bool training, std::size_t ranks) : joined_(requests.size()) {
    for (std::size_t t = 0; t < joined_.size(); ++t) {
      queries_.push_back(join(nb::cast<nb::tuple>(requests[t]), joined_[t], training));
    }
    if (ranks != 0) without_gil([&] { exchange_.emplace(queries_, ranks, training); });
  }

  Pass(const Pass&) = delete;
  Pass& operator=(const Pass&) = delete;
  ~Pass() = default;

  nb::list run() {
    without_gil([&] { keyrow::run(queries_); });
    return outputs();
  }

  auto backward(const nb::list& arrays) const {
    const auto grads = grads_of(arrays);
    return without_gil([&] { return keyrow::backward(queries_, grads); });
  }

  nb::object backward_weights(std::size_t t, nb::handle array) const {
    const Input<float> grads(array, "grads");
    Buffer<float> out(queries_.at(t).keys.size());
    without_gil([&] {
      exchange_ ? exchange_->backward_weights(t, grads.span(), out)
                : queries_[t].table->backward_weights(joined_[t].probe, grads.span(), out);
    });
    return flat(std::move(out));
  }

  nb::object counts() const { return flat(exchange().counts()); }

  // As int32, which each back end can send.
  nb::object requests() const {
    auto words =
        std::make_shared<Buffer<std::uint32_t>>(without_gil([&] { return exchange().requests(); }));
    return kind_.wrap(words->data(), nb::dtype<std::int32_t>(), {words->size()}, words);
  }

  nb::object serve(nb::handle count_array, nb::handle request_array) {
    const Input<std::int64_t> counts(count_array, "counts");
    const Input<std::int32_t> requests(request_array, "requests");
    const std::span words(reinterpret_cast<const std::uint32_t*>(requests.span().data()),
                          requests.span().size());
    return flat(without_gil([&] { return exchange().serve(counts.span(), words); }));
  }

  nb::list read(nb::handle array) {
    const Input<float> rows(array, "rows");
    without_gil([&] { exchange().read(rows.span()); });
    return outputs();
  }

  nb::object gradients(const nb::list& arrays) const {
    const auto grads = grads_of(arrays);
    return flat(without_gil([&] { return exchange().gradients(grads); }));
  }

  auto receive(nb::handle array) const {
    const Input<float> gradients(array, "gradients");
    return without_gil([&] { return exchange().backward(gradients.span()); });
  }

 private:
  Query join(const nb::tuple& request, Joined& joined, bool training) {
    joined.table = request[0];
    Query query{.table = nb::cast<Table*>(joined.table),
                .options = {.insert = nb::cast<bool>(request[2]),
                            .probe = training ? &joined.probe : nullptr}};
    const bool pooled = !request[1].is_none();
    for (const nb::handle feature : nb::cast<nb::list>(request[4])) {
      const Input<Key> keys(feature[0], "keys");
      kind_ = keys.kind;
      if (pooled) {
        const auto offsets = bag_offsets(keys, feature[1], nb::cast<bool>(feature[2]));
        const auto starts = checked_offsets(offsets, keys.span().size());
        for (const std::uint32_t end : std::span(starts).subspan(1)) {
          joined.offsets.push_back(static_cast<std::int64_t>(joined.keys.size() + end));
        }
      }
      joined.keys.insert(joined.keys.end(), keys.span().begin(), keys.span().end());
    }
    if (pooled) {
      query.offsets = joined.offsets;
      query.options.mode = nb::cast<Pooling>(request[1]);
    }
    if (!request[3].is_none()) query.options.weights = Input<float>(request[3], "weights").span();
    joined.outputs = pooled ? joined.offsets.size() - 1 : joined.keys.size();
    query.keys = joined.keys;
    query.out = joined.out = Buffer<float>(joined.outputs * query.table->dim());
    return query;
  }

  nb::list outputs() {
    nb::list list;
    for (std::size_t t = 0; t < joined_.size(); ++t) {
      list.append(
          kind_.wrap(std::move(joined_[t].out), {joined_[t].outputs, queries_[t].table->dim()}));
    }
    return list;
  }

  static std::vector<Grads> grads_of(const nb::list& arrays) {
    std::vector<Grads> grads;
    for (const nb::handle array : arrays) {
      grads.push_back(array.is_none() ? Grads() : Input<float>(array, "grads").span());
    }
    return grads;
  }

  template <class T>
  nb::object flat(Buffer<T> buffer) const {
    const Shape shape{buffer.size()};
    return kind_.wrap(std::move(buffer), shape);
  }

  Exchange& exchange() { return exchange_.value(); }              // NOLINT(*-optional-access)
  const Exchange& exchange() const { return exchange_.value(); }  // NOLINT(*-optional-access)

  Kind kind_;
  std::vector<Joined> joined_;
  std::vector<Query> queries_;
  std::optional<Exchange> exchange_;
};

// Each group is (settings, tables, gradients). The gradients are copied, because other threads can
// reach the caller's while the GIL is released.
void step(const nb::list& groups) {
  std::vector<Update> updates;
  for (const nb::handle group : groups) {
    const Optimizer optimizer = to_optimizer(group[0]);
    const auto tables = nb::cast<nb::list>(group[1]);
    const auto gradients = nb::cast<nb::list>(group[2]);
    for (std::size_t t = 0; t < tables.size(); ++t) {
      updates.push_back({nb::cast<Table*>(tables[t]), optimizer, nb::cast<Gradient>(gradients[t])});
    }
  }
  without_gil([&] { keyrow::apply(updates); });
}

nb::object owners(nb::handle key_array, std::size_t ranks) {
  const Input<Key> keys(key_array, "keys");
  Buffer<std::int64_t> out(keys.span().size());
  std::ranges::transform(keys.span(), out.begin(), [&](Key key) { return owner_of(key, ranks); });
  return keys.kind.wrap(std::move(out), keys.shape);
}

}  // namespace

void bind_collection(nb::module_& module) {
  nb::class_<Pass>(module, "Pass")
      .def(nb::init<const nb::list&, bool, std::size_t>())
      .def("run", &Pass::run)
      .def("backward", &Pass::backward)
      .def("backward_weights", &Pass::backward_weights)
      .def("counts", &Pass::counts)
      .def("requests", &Pass::requests)
      .def("serve", &Pass::serve)
      .def("read", &Pass::read)
      .def("gradients", &Pass::gradients)
      .def("receive", &Pass::receive);
  module.def("step", step);
  module.def("owners", owners);
}

}  // namespace keyrow::python
