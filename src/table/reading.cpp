#include "table/reading.h"

#include "runtime/error.h"
#include "table/checks.h"
#include "table/cpu/backward.h"

namespace keyrow {

Reading::Reading(std::size_t dim, std::size_t key_count, std::span<const std::int64_t> offsets,
                 const PoolOptions& options, bool keep, bool padded)
    : dim_(dim), mode_(options.mode), padded_(padded) {
  check_pooling(options, key_count);
  starts_ = checked_offsets(offsets, key_count);
  weights_ = options.weights.value_or(weights_);
  if (keep || padded) weights_ = kept_weights_ = Buffer<float>(weights_);
  if (keep && mode_ == Pooling::max) winners_ = Buffer<std::uint32_t>(outputs() * dim);
}

void Reading::leave_out_padding() noexcept {
  if (mode_ == Pooling::sum) {  // The row's zeros do the work, unless a weight is not finite.
    for (std::size_t i = 0; i < kept_weights_.size(); ++i) {
      if (rows[i] == padding_row) kept_weights_[i] = 0;
    }
    return;
  }
  std::uint32_t kept = 0;
  std::uint32_t at = 0;
  for (std::uint32_t& end : std::span(starts_).subspan(1)) {
    for (; at < end; ++at) {
      const Row row = rows[at];
      rows[kept] = row;
      kept += static_cast<unsigned>(row != padding_row);
    }
    end = kept;
  }
}

void Reading::read(cpu::Source source, float* out) noexcept {
  if (!pooled()) return cpu::gather(source, dim_, rows, {out});
  if (padded_) leave_out_padding();
  cpu::pool(source, dim_, {.rows = rows_read(), .starts = starts_, .weights = weights_}, mode_, out,
            winners_.data());
}

Gradient::Part Reading::backward(std::span<const float> grads) const {
  check_size("grads", grads.size(), outputs(), dim_);
  Gradient::Part part =
      pooled() ? cpu::pool_backward({.rows = rows_read(), .starts = starts_, .weights = weights_},
                                    mode_, winners_.data(), grads, dim_)
               : cpu::coalesce({.rows = rows, .values = grads.data()}, dim_);
  part.epoch = epoch;
  return part;
}

void Reading::check_weight_gradients(std::span<const float> grads, std::span<float> out) const {
  check_size("grads", grads.size(), outputs(), dim_);
  if (weights_.size() != rows.size()) fail("probe must come from a pool with weights");
  check_size("out", out.size(), rows.size(), 1);
}

void Reading::weight_gradients(cpu::Source source, const float* grads, float* out) const {
  if (!rows.empty())
    cpu::weight_gradients(source, dim_, {.rows = rows, .starts = starts_}, grads, out);
}

}  // namespace keyrow
