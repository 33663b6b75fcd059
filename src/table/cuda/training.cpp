// A GPU store's gradients and steps.
#include "table/checks.h"
#include "table/cuda/kernels/segments.h"
#include "table/cuda/kernels/usage.h"
#include "table/cuda/lanes.h"
#include "table/cuda/store.h"
#include "table/settings.h"

namespace keyrow::cuda {

// Term i adds weights[i] * values[sources[i]] to rows[i]. In a coalesced part, the first
// `*distinct` rows differ and have values, and the others are absent_row.
struct Part : Gradient::Part {
  Array<Row> rows;
  Array<float> values;
  Array<std::uint32_t> sources;
  Array<float> weights;
  Array<std::uint32_t> distinct;
  std::uint64_t epoch = 0;  // The roster's, when `rows` were probed.

  [[nodiscard]] bool coalesced() const { return distinct.size != 0; }
  [[nodiscard]] Count value_rows(std::size_t dim) const {
    return {values.size / dim, distinct.data()};
  }
  [[nodiscard]] TermArrays terms() const { return {rows.data(), sources.data(), weights.data()}; }
};

namespace {

const Part& own(const std::shared_ptr<Gradient::Part>& part) {
  return static_cast<const Part&>(*part);
}

// Terms sorted by row, as segments that a kernel can sum.
class Grouped {
 public:
  Grouped(Call& call, const Roster& roster, TermArrays terms, std::size_t count,
          OutputGradient values, std::size_t dim)
      : grouping(call, count, roster.bounds().end), later_runs_(room_for_runs(call, count, dim)) {
    grouping.sort(call, terms.rows);
    const std::uint32_t* const order = grouping.order.data();
    runs = {
        {.source = {values.data},
         .rows = terms.sources != nullptr ? arranged(call, terms.sources, sources_) : order,
         .entries = count,
         .starts = grouping.starts.data(),
         .weights = terms.weights != nullptr ? arranged(call, terms.weights, weights_) : nullptr,
         .names = order},
        grouping.count(),
        values.stride,
        later_runs_.data()};
  }

  [[nodiscard]] std::shared_ptr<Part> summed(Call& call, std::size_t dim,
                                             std::uint64_t epoch) const {
    auto part = std::make_shared<Part>(Part{.rows = grouping.rows,
                                            .values = call.take<float>(runs.entries * dim),
                                            .distinct = call.take<std::uint32_t>(1),
                                            .epoch = epoch});
    sum_segments(call, runs, dim, nullptr, part->values.data());
    call.copy(part->distinct.data(), runs.count.exact, 1);
    return part;
  }

  Grouping grouping;
  Runs runs{};

 private:
  template <class T>
  const T* arranged(Call& call, const T* by_term, Array<T>& by_entry) const {
    by_entry = call.take<T>(grouping.order.size);
    call.launch(by_entry.size,
                Arrange{reinterpret_cast<const std::uint32_t*>(by_term), grouping.order.data(),
                        by_entry.size, reinterpret_cast<std::uint32_t*>(by_entry.data())});
    return by_entry.data();
  }

  Array<float> later_runs_;
  Array<std::uint32_t> sources_;
  Array<float> weights_;
};

Grouped grouped(Call& call, const Roster& roster, const Part& part, std::size_t dim) {
  return {call, roster, part.terms(), part.rows.size, {.data = part.values.data(), .stride = dim},
          dim};
}

}  // namespace

std::shared_ptr<Gradient::Part> Store::backward(const keyrow::Reading& given,
                                                OutputGradient grads) const {
  const auto& reading = static_cast<const Reading&>(given);
  Call call(options_.device);
  grads.data = call.input(
      std::span(grads.data, grads.rows == 0 ? 0 : ((grads.rows - 1) * grads.stride) + dim_));
  const bool pooled = reading.starts.size != 0;
  Part part{.rows = reading.rows,
            .sources = call.take<std::uint32_t>(pooled ? reading.keys : 0),
            .weights = reading.weights,
            .epoch = reading.epoch};
  call.launch(part.sources.size,
              NameBags{reading.starts.data(), reading.outputs, reading.keys, part.sources.data()});
  if (!pooled || reading.mode == Pooling::max) {
    Grouped terms(call, roster_, part.terms(), reading.keys, grads, dim_);
    terms.runs.winners = reading.winners.data();
    return terms.summed(call, dim_, reading.epoch);
  }
  // The gradient is copied, because its owner may write to it before the step.
  part.values = call.take<float>(grads.rows * dim_);
  copy_rows(call,
            {.from = {grads.data},
             .to = {part.values.data()},
             .count = {grads.rows},
             .stride = grads.stride,
             .lengths = reading.lengths.data()},
            dim_);
  return std::make_shared<Part>(std::move(part));
}

bool Store::backward_weights(const keyrow::Reading& given, std::span<const float> grads,
                             std::span<float> out) const {
  const auto& reading = static_cast<const Reading&>(given);
  Call call(options_.device);
  if (reading.epoch != roster_.epoch()) {
    const auto flag = call.take<std::uint32_t>(1);
    std::uint32_t freed = 0;
    call.clear(flag.data(), 1);
    call.launch(reading.keys, AnyFreed{roster_.infos(), reading.rows.data(), reading.keys,
                                       reading.epoch, flag.data()});
    call.copy(&freed, flag.data(), 1);
    if (freed != 0) return false;
  }
  const Runs bags{{.source = values_.target(),
                   .rows = reading.rows.data(),
                   .entries = reading.keys,
                   .starts = reading.starts.data()},
                  {reading.outputs},
                  dim_};
  call.launch(reading.keys * row_sum_lanes,
              Dot{bags, static_cast<unsigned>(dim_), call.input(grads), call.output(out)});
  call.finish();
  return true;
}

// One part with the terms of all, in order, less those of rows that have since been freed. A lone
// part that needs no change is returned as it is.
std::shared_ptr<Part> Store::join(Call& call, Parts parts) const {
  if (parts.size() == 1 && own(parts[0]).epoch == roster_.epoch())
    return std::static_pointer_cast<Part>(parts[0]);
  std::size_t terms = 0;
  std::size_t values = 0;
  bool weighted = false;
  for (const auto& part : parts) {
    terms += own(part).rows.size;
    values += own(part).values.size;
    weighted = weighted || own(part).weights.size != 0;
  }
  check_accumulated(terms, values / dim_);

  auto all = std::make_shared<Part>(Part{.rows = call.take<Row>(terms),
                                         .values = call.take<float>(values),
                                         .sources = call.take<std::uint32_t>(terms),
                                         .weights = call.take<float>(weighted ? terms : 0),
                                         .epoch = roster_.epoch()});
  TermArrays to = all->terms();
  std::uint32_t source = 0;
  for (const auto& each : parts) {
    const Part& part = own(each);
    const std::size_t count = part.rows.size;
    call.launch(count, AppendTerms{part.terms(), count, roster_.infos(), part.epoch, source, to});
    copy_rows(call,
              {.from = {part.values.data()},
               .to = {all->values.data() + (source * dim_)},
               .count = part.value_rows(dim_),
               .stride = dim_},
              dim_);
    to = {to.rows + count, to.sources + count, weighted ? to.weights + count : nullptr};
    source += static_cast<std::uint32_t>(part.values.size / dim_);
  }
  return all;
}

std::shared_ptr<Gradient::Part> Store::coalesce(Parts parts) const {
  Call call(options_.device);
  auto all = join(call, parts);
  return all->coalesced() ? all : grouped(call, roster_, *all, dim_).summed(call, dim_, all->epoch);
}

std::span<float> Store::own_values(std::shared_ptr<Gradient::Part>& part) const {
  Call call(options_.device);
  std::uint32_t distinct = 0;
  call.copy(&distinct, own(part).distinct.data(), 1);
  if (part.use_count() > 1) {
    Part copy = own(part);
    copy.values = call.take<float>(distinct * dim_);
    call.copy(copy.values.data(), own(part).values.data(), copy.values.size);
    part = std::make_shared<Part>(std::move(copy));
  }
  return {own(part).values.data(), distinct * dim_};
}

void Store::update(std::span<const Key> keys, std::span<const float> grads, Stepping step) {
  Call call(options_.device);
  const auto rows = call.take<Row>(keys.size());
  roster_.find(call, call.input(keys), rows.size, rows.data());
  const Grouped terms(call, roster_, {.rows = rows.data()}, rows.size,
                      {.data = call.input(grads), .stride = dim_}, dim_);
  update(call, terms.grouping.rows.data(), terms.runs, step);
}

void Store::update(Parts parts, Stepping step) {
  Call call(options_.device);
  const auto all = join(call, parts);
  if (all->coalesced()) {
    return update(call, all->rows.data(),
                  {{.source = {all->values.data()}}, all->value_rows(dim_), dim_}, step);
  }
  const Grouped terms = grouped(call, roster_, *all, dim_);
  update(call, terms.grouping.rows.data(), terms.runs, step);
}

void Store::update(Call& call, const Row* rows, const Runs& grads, Stepping step) {
  step_rows(call, step_for(options_, step.t),
            {trained(values_.target(), state_.target(), roster_.infos(), step), rows, grads}, dim_);
  ++version_;
  if (options_.default_key) follow_default_key(call, roster_.epoch());
}

}  // namespace keyrow::cuda
