#include "keyrow/gradient.h"

#include <algorithm>

#include "table/core.h"
#include "table/cpu/backward.h"
#include "table/gradient_part.h"

namespace keyrow {

std::shared_ptr<Gradient::Part> join(std::span<const std::shared_ptr<Gradient::Part>> parts,
                                     std::size_t dim, const cpu::Roster& roster) {
  if (parts.size() == 1 && parts[0]->epoch == roster.epoch()) return parts[0];
  std::size_t terms = 0;
  std::size_t values = 0;
  bool weighted = false;
  for (const auto& part : parts) {
    terms += part->rows.size();
    values += part->values.size();
    weighted = weighted || !part->weights.empty();
  }
  if (terms > max_batch || values > max_batch * dim) {
    fail("a gradient can accumulate at most ", max_batch, " keys and as many bags");
  }

  auto all = std::make_shared<Gradient::Part>();
  all->epoch = roster.epoch();
  all->rows = Buffer<Row>(terms);
  all->values = Buffer<float>(values);
  all->sources = Buffer<std::uint32_t>(terms);
  all->weights = Buffer<float>(weighted ? terms : 0);
  std::size_t term = 0;
  std::size_t source = 0;
  for (const auto& part : parts) {
    const bool stale = part->epoch != roster.epoch();
    for (std::size_t i = 0; i < part->rows.size(); ++i, ++term) {
      const Row row = part->rows[i];
      all->rows[term] = stale && roster.freed_since(part->epoch, row) ? absent_row : row;
      all->sources[term] =
          static_cast<std::uint32_t>(source + (part->sources.empty() ? i : part->sources[i]));
      if (weighted) all->weights[term] = part->weights.empty() ? 1.0F : part->weights[i];
    }
    std::ranges::copy(part->values, all->values.data() + (source * dim));
    source += part->values.size() / dim;
  }
  return all;
}

Gradient& Gradient::operator+=(const Gradient& other) {
  if (other.parts_.empty()) return *this;
  if (parts_.empty()) return *this = other;
  if (numbering_ != other.numbering_) {
    fail<std::logic_error>(
        "cannot add gradients of different tables, or from before and after a table's rows were "
        "replaced; clear the older gradient first");
  }
  const auto added = other.parts_;  // `other` may be this gradient.
  parts_.insert(parts_.end(), added.begin(), added.end());
  return *this;
}

std::size_t Gradient::terms() const {
  std::size_t count = 0;
  for (const auto& part : parts_) count += part->rows.size();
  return count;
}

void Gradient::coalesce() {
  if (parts_.empty()) return;
  const std::shared_lock reading(table_->lock);
  table_->check_numbering("gradient", numbering_);
  const auto all = join(parts_, table_->dim, table_->store.roster());
  if (all->coalesced) return;
  parts_ = {std::make_shared<Part>(cpu::coalesce(all->terms(), table_->dim))};
  parts_[0]->epoch = all->epoch;
}

Gradient::Values Gradient::values() {
  coalesce();
  if (parts_.empty()) return {};
  auto& part = parts_[0];
  if (part.use_count() > 1) {
    part =
        std::make_shared<Part>(Part{.rows = Buffer<Row>(std::span<const Row>(part->rows)),
                                    .values = Buffer<float>(std::span<const float>(part->values)),
                                    .coalesced = true,
                                    .epoch = part->epoch});
  }
  return {.values = part->values, .owner = part};
}

}  // namespace keyrow
