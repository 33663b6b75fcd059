#include "table/stored_state.h"

#include <algorithm>
#include <cmath>

#include "runtime/parallel.h"
#include "table/formulas/rounding.h"
#include "table/settings.h"

namespace keyrow {
namespace {

bool is_narrow(const TableOptions& options) {
  return stored_state_dtype(options) != Dtype::float32;
}

// map(x, squared) gives each number of 16-bit state anew.
void map_narrow(std::span<float> state, std::size_t dim, const TableOptions& options,
                const auto& map) {
  if (!is_narrow(options)) return;
  const auto slots = state_layout(options).slots;
  parallel_for(state.size() / dim, (16384 / dim) + 1, [&](std::size_t begin, std::size_t end) {
    for (std::size_t i = begin; i < end; ++i) {
      const bool squared = slots[i % slots.size()].squared;
      for (float& x : state.subspan(i * dim, dim)) x = map(x, squared);
    }
  });
}

float saturate(float x) { return std::clamp(x, -largest_float16, largest_float16); }

template <class T>
void divide_z(std::span<std::byte> rows, std::size_t dim, double lr) {
  const std::span state(reinterpret_cast<T*>(rows.data()), rows.size() / sizeof(T));
  for (std::size_t at = 0; at < state.size(); at += FtrlStep::slots * dim) {
    for (T& z : state.subspan(at, dim)) {
      const float quotient = static_cast<float>(z) / static_cast<float>(lr);
      z = static_cast<T>(std::same_as<T, _Float16> ? saturate(quotient) : quotient);
    }
  }
}

}  // namespace

StoredState::StoredState(std::span<const float> state, std::size_t dim, const TableOptions& options)
    : given_(state), stored_(state.first(is_narrow(options) ? state.size() : 0)) {
  map_narrow(stored_, dim, options, [&](float x, bool squared) {
    const float stored = squared ? std::sqrt(x) : x;
    return options.state_dtype == Dtype::float16 ? saturate(stored) : stored;
  });
}

void from_stored(std::span<float> state, std::size_t dim, const TableOptions& options) {
  map_narrow(state, dim, options, [](float x, bool squared) { return squared ? x * x : x; });
}

void upgrade_ftrl(std::span<std::byte> rows, std::size_t dim, const Ftrl& ftrl, Dtype dtype) {
  const double lr = std::max(ftrl.lr, FtrlStep::least_lr);
  if (dtype == Dtype::float16) return divide_z<_Float16>(rows, dim, lr);
  if (dtype == Dtype::bfloat16) return divide_z<__bf16>(rows, dim, lr);
  divide_z<float>(rows, dim, lr);
}

}  // namespace keyrow
