// The CPU store's gradients and steps.
#include <algorithm>

#include "table/checks.h"
#include "table/cpu/backward.h"
#include "table/cpu/reading.h"
#include "table/cpu/store.h"
#include "table/settings.h"

namespace keyrow::cpu {
namespace {

const Part& own(const std::shared_ptr<Gradient::Part>& part) {
  return static_cast<const Part&>(*part);
}

// One part with the terms of all, in order, less those of rows that `roster` has since freed. A
// lone part that needs no change is returned as it is.
std::shared_ptr<Part> join(Parts parts, std::size_t dim, const Roster& roster) {
  if (parts.size() == 1 && own(parts[0]).epoch == roster.epoch()) {
    return std::static_pointer_cast<Part>(parts[0]);
  }
  std::size_t terms = 0;
  std::size_t values = 0;
  bool weighted = false;
  for (const auto& part : parts) {
    terms += own(part).rows.size();
    values += own(part).values.size();
    weighted = weighted || !own(part).weights.empty();
  }
  check_accumulated(terms, values / dim);

  auto all = std::make_shared<Part>();
  all->epoch = roster.epoch();
  all->rows = Buffer<Row>(terms);
  all->values = Buffer<float>(values);
  all->sources = Buffer<std::uint32_t>(terms);
  all->weights = Buffer<float>(weighted ? terms : 0);
  std::size_t term = 0;
  std::size_t source = 0;
  for (const auto& each : parts) {
    const Part& part = own(each);
    const bool stale = part.epoch != roster.epoch();
    for (std::size_t i = 0; i < part.rows.size(); ++i, ++term) {
      const Row row = part.rows[i];
      all->rows[term] =
          stale && was_freed_since(roster.infos()[row], part.epoch) ? absent_row : row;
      all->sources[term] =
          static_cast<std::uint32_t>(source + (part.sources.empty() ? i : part.sources[i]));
      if (weighted) all->weights[term] = part.weights.empty() ? 1.0F : part.weights[i];
    }
    std::ranges::copy(part.values, all->values.data() + (source * dim));
    source += part.values.size() / dim;
  }
  return all;
}

}  // namespace

std::shared_ptr<Gradient::Part> Store::backward(const keyrow::Reading& reading,
                                                OutputGradient grads) const {
  return std::make_shared<Part>(static_cast<const Reading&>(reading).backward(grads));
}

bool Store::backward_weights(const keyrow::Reading& given, std::span<const float> grads,
                             std::span<float> out) const {
  const auto& reading = static_cast<const Reading&>(given);
  const auto freed = [&](Row row) { return was_freed_since(roster_.infos()[row], reading.epoch); };
  if (reading.epoch != roster_.epoch() && std::ranges::any_of(reading.rows, freed)) return false;
  reading.weight_gradients(values_.row(0), grads.data(), out.data());
  return true;
}

std::shared_ptr<Gradient::Part> Store::coalesce(Parts parts) const {
  auto all = join(parts, dim_, roster_);
  if (all->coalesced) return all;
  auto sums = std::make_shared<Part>(cpu::coalesce(all->terms(), dim_));
  sums->epoch = all->epoch;
  return sums;
}

std::span<float> Store::own_values(std::shared_ptr<Gradient::Part>& part) const {
  if (part.use_count() > 1) {
    const Part& shared = own(part);
    part =
        std::make_shared<Part>(Part{.rows = Buffer<Row>(std::span<const Row>(shared.rows)),
                                    .values = Buffer<float>(std::span<const float>(shared.values)),
                                    .coalesced = true,
                                    .epoch = shared.epoch});
  }
  return static_cast<Part&>(*part).values;
}

void Store::update(std::span<const Key> keys, std::span<const float> grads, Stepping step) {
  const auto rows = roster_.find(keys);
  update(Terms{.rows = rows, .values = grads.data()}, step);
}

void Store::update(Parts parts, Stepping step) {
  update(join(parts, dim_, roster_)->terms(), step);
}

void Store::update(const Terms& terms, Stepping step) {
  cpu::update(terms, step_for(options_, step.t), dim_,
              trained(values_.row(0), state_.row(0), roster_.infos().data(), step));
  state_is_zero_ = false;
  ++version_;
  follow_default_key();
}

}  // namespace keyrow::cpu
