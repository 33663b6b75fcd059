// Builds gradients, sums their duplicates and applies them, on all threads.
#pragma once

#include "table/cpu/forward.h"
#include "table/cpu/kernels.h"
#include "table/cpu/part.h"

namespace keyrow::cpu {

Part coalesce(const Terms& terms, std::size_t dim);

// For max, `grads` must be dense.
Part pool_backward(const Bags& bags, Pooling mode, const std::uint32_t* winners,
                   const OutputGradient& grads, std::size_t dim);

void weight_gradients(Source source, std::size_t dim, const Bags& bags, const float* grads,
                      float* out);

// Steps each row of `terms` once. All memory is taken before the first row changes.
void update(const Terms& terms, const Step& step, std::size_t dim, const Trained& to);

}  // namespace keyrow::cpu
