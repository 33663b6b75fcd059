// Forward and backward passes over many tables, local or sharded, and their optimizer step.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "bags.h"
#include "bindings.h"
#include "keyrow/exchange.h"
#include "runtime/cuda/call.h"
#include "settings.h"
#include "table/checks.h"

namespace keyrow::python {
namespace {

// A table's features, end to end.
struct Joined {
  nb::object table;  // Kept alive for the backward pass. The caller keeps the arrays until run().
  std::vector<Input<Key>> features;
  std::vector<Bags> bags;
  Output<Key> keys;
  std::vector<std::int64_t> offsets{0};
  std::size_t outputs = 0;
  Output<float> out;
  Probe probe;

  // Once joined, one feature's bad offsets could pass as the next one's, so each is checked here.
  void join(Device device) {
    const auto copy = [&]<class T>(std::span<const T> from, T* to) {
      if (!device.is_gpu()) return void(std::ranges::copy(from, to));
      without_gil([&] { cuda::Call(device).copy(to, from.data(), from.size()); });
    };
    std::size_t count = 0;
    for (const auto& feature : features) count += feature.span().size();
    keys = {features[0].kind, count};
    for (std::size_t f = 0, at = 0; f < features.size(); at += features[f++].span().size()) {
      copy(features[f].span(), keys.span.data() + at);
      if (bags.empty()) continue;
      const std::size_t length = features[f].span().size();
      Buffer<std::int64_t> own(bags[f].offsets.size());
      copy(bags[f].offsets, own.data());
      check_pooling({.starts_only = bags[f].starts_only}, own.size(), length);
      const auto starts = checked_offsets(own, length, bags[f].starts_only);
      for (const std::uint32_t end : std::span(starts).subspan(1)) {
        offsets.push_back(static_cast<std::int64_t>(at + end));
      }
    }
  }
};

class Pass {
 public:
  // Each request is (table, mode or None, insert, weights or None, features), and each feature is
  // (keys, offsets or None, starts_only). With `ranks` not 0, the tables are shards.
  Pass(const nb::list& requests, bool training, std::size_t ranks)
      : sharded_(ranks != 0), joined_(requests.size()) {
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
    const Input<float> grads(array, "grads", device_of(queries_.at(t)));
    Output<float> out(grads.kind, queries_[t].keys.size());
    without_gil([&] {
      exchange_ ? exchange_->backward_weights(t, grads.span(), out.span)
                : queries_[t].table->backward_weights(joined_[t].probe, grads.span(), out.span);
    });
    return out.wrap({out.span.size()});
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
  // Where a query's arrays may be, beside the CPU. Messages between shards are made on the CPU.
  [[nodiscard]] Device device_of(const Query& query) const {
    return sharded_ ? Device{} : query.table->device();
  }

  Query join(const nb::tuple& request, Joined& joined, bool training) {
    joined.table = request[0];
    Query query{.table = nb::cast<Table*>(request[0]),
                .options = {.insert = nb::cast<bool>(request[2]),
                            .probe = training ? &joined.probe : nullptr}};
    const Device device = device_of(query);
    const bool pooled = !request[1].is_none();
    for (const nb::handle feature : nb::cast<nb::list>(request[4])) {
      const auto& keys = joined.features.emplace_back(feature[0], "keys", device);
      if (pooled) joined.bags.emplace_back(keys, feature[1], nb::cast<bool>(feature[2]), device);
      joined.outputs += pooled ? joined.bags.back().count() : keys.span().size();
    }
    kind_ = joined.features.at(0).kind;
    const bool lone = joined.features.size() == 1;
    if (!lone) joined.join(device);
    query.keys = lone ? joined.features[0].span() : joined.keys.span;
    if (pooled) {
      query.offsets = lone ? joined.bags[0].offsets : joined.offsets;
      query.options.starts_only = lone && joined.bags[0].starts_only;
      query.options.mode = nb::cast<Pooling>(request[1]);
    }
    if (!request[3].is_none())
      query.options.weights = Input<float>(request[3], "weights", device).span();
    joined.out = {kind_, joined.outputs * query.table->dim()};
    query.out = joined.out.span;
    return query;
  }

  nb::list outputs() {
    nb::list list;
    for (std::size_t t = 0; t < joined_.size(); ++t) {
      list.append(joined_[t].out.wrap({joined_[t].outputs, queries_[t].table->dim()}));
    }
    return list;
  }

  // Where a tensor has to be copied, the copy takes its place in the list.
  std::vector<Grads> grads_of(const nb::list& tensors) const {
    std::vector<Grads> grads(queries_.size());
    for (std::size_t t = 0; t < grads.size(); ++t) {
      if (tensors[t].is_none()) continue;
      const std::size_t dim = queries_[t].table->dim();
      grads[t] = as_output_gradient(tensors[t], dim, device_of(queries_[t]));
      if (grads[t]) continue;
      tensors[t] = tensors[t].attr("contiguous")();
      grads[t] =
          as_output_gradient(tensors[t], dim, device_of(queries_[t])).value_or(OutputGradient{});
    }
    return grads;
  }

  template <class T>
  nb::object flat(Buffer<T> buffer) const {
    const Shape shape{buffer.size()};
    return kind_.wrap(std::move(buffer), shape);
  }

  Exchange& exchange() { return exchange_.value(); }
  const Exchange& exchange() const { return exchange_.value(); }

  bool sharded_;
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
