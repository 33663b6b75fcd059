#include "keyrow/gradient.h"

#include "table/core.h"

namespace keyrow {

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
  terms_ += other.terms_;
  return *this;
}

void Gradient::coalesce() {
  if (parts_.empty()) return;
  const std::shared_lock reading(table_->lock);
  table_->check_numbering("gradient", numbering_);
  parts_ = {table_->store->coalesce(parts_)};
}

Gradient::Values Gradient::values() {
  coalesce();
  if (parts_.empty()) return {};
  const std::shared_lock reading(table_->lock);
  const std::span<float> values = table_->store->own_values(parts_[0]);
  return {.values = values, .owner = parts_[0], .device = table_->device};
}

}  // namespace keyrow
