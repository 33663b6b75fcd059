#include "table/cpu/reading.h"

#include "table/checks.h"
#include "table/cpu/backward.h"

namespace keyrow::cpu {

Reading::Reading(std::size_t dim, std::size_t key_count, std::span<const std::int64_t> offsets,
                 const PoolOptions& options, bool keep, bool padded)
    : dim_(dim),
      starts_(checked_offsets(offsets, key_count, options.starts_only)),
      mode_(options.mode),
      padded_(padded) {
  keys = key_count;
  outputs = starts_.size() - 1;
  weighted = options.weights.has_value();
  weights_ = options.weights.value_or(weights_);
  if (keep || padded) weights_ = kept_weights_ = Buffer<float>(weights_);
  if (keep && mode_ == Pooling::max) winners_ = Buffer<std::uint32_t>(outputs * dim);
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

void Reading::read(Source source, float* out) noexcept {
  if (!pooled()) return gather(source, dim_, rows, {out});
  if (padded_) leave_out_padding();
  pool(source, dim_, {.rows = rows_read(), .starts = starts_, .weights = weights_}, mode_, out,
       winners_.data());
}

Part Reading::backward(OutputGradient grads) const {
  // A sum or mean copies its gradient anyway. The others read it in place, and need it dense.
  const bool pack = grads.stride != dim_ && (!pooled() || mode_ == Pooling::max);
  Buffer<float> dense(pack ? grads.rows * dim_ : 0);
  if (pack) {
    for (std::size_t i = 0; i < grads.rows; ++i) {
      std::copy_n(grads.data + (i * grads.stride), dim_, &dense[i * dim_]);
    }
    grads = {.data = dense.data(), .rows = grads.rows, .stride = dim_};
  }
  Part part = pooled()
                  ? pool_backward({.rows = rows_read(), .starts = starts_, .weights = weights_},
                                  mode_, winners_.data(), grads, dim_)
                  : coalesce({.rows = rows, .values = grads.data}, dim_);
  part.epoch = epoch;
  return part;
}

void Reading::weight_gradients(Source source, const float* grads, float* out) const {
  if (!rows.empty())
    cpu::weight_gradients(source, dim_, {.rows = rows, .starts = starts_}, grads, out);
}

}  // namespace keyrow::cpu
