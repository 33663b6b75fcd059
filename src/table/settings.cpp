#include "table/settings.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "runtime/error.h"
#include "table/fields.h"
#include "table/formulas/rounding.h"

namespace keyrow {
namespace {

struct RangeCheck {
  void operator()(const char*, const auto&) const {}

  void operator()(const char* name, double value, Range range) const {
    if (range == Range::below_one && (value < 0 || value >= 1 || std::isnan(value))) {
      // Only AdamW's betas have this range, and Python gives those as a pair.
      fail("{}, which is betas[{}], must be in [0, 1), got {:g}", name,
           name == std::string_view("beta1") ? 0 : 1, value);
    }
    if (!std::isfinite(value) || std::abs(value) > std::numeric_limits<float>::max()) {
      fail("{} must be a finite float32 value, got {:g}", name, value);
    }
    if (range == Range::not_negative && value < 0) {
      fail("{} must not be negative, got {:g}", name, value);
    }
  }
};

template <class Settings>
void check(Settings settings) {
  describe(settings, RangeCheck{});
  if constexpr (std::same_as<Settings, Uniform>) {
    if (settings.low > settings.high) {
      fail("low must not exceed high, got {:g} and {:g}", settings.low, settings.high);
    }
  } else if constexpr (std::same_as<Settings, SGD>) {
    if (settings.nesterov && (settings.momentum == 0 || settings.dampening != 0)) {
      fail("nesterov needs a momentum, and no dampening");
    }
  }
}

void check_count(const char* name, std::size_t count, std::size_t least) {
  if (count < least || count > max_table_rows) {
    fail("{} must be from {} to {}, got {}", name, least, max_table_rows, count);
  }
}

Draw formula(const Normal& normal) {
  return NormalDraw{.mean = narrow(normal.mean), .scale = narrow(normal.std * std::numbers::sqrt2)};
}

Draw formula(const Uniform& uniform) {
  return UniformDraw{.center = narrow((uniform.high + uniform.low) / 2),
                     .radius = narrow((uniform.high - uniform.low) / 2)};
}

Draw formula(const Constant& constant) {
  return UniformDraw{.center = narrow(constant.value), .radius = 0};
}

// No first value is larger.
double reach(const Normal& normal) { return std::abs(normal.mean) + (5.3 * normal.std); }
double reach(const Uniform& uniform) { return std::max(-uniform.low, uniform.high); }
double reach(const Constant& constant) { return std::abs(constant.value); }

}  // namespace

void validate(std::size_t dim, const TableOptions& options) {
  if (dim < 1 || dim > max_dim) fail("dim must be from 1 to {}, got {}", max_dim, dim);
  check_count("capacity", options.capacity, 0);
  check_count("max_rows", options.max_rows.value_or(1), 1);
  check_count("max_waiting", options.max_waiting.value_or(1), 1);
  check_count("cache_rows", options.cache_rows.value_or(1), 1);
  if (!options.spill.empty() && !options.cache_rows)
    fail("spill needs cache_rows, the number of rows that stay in memory");
  if (options.spill.contains('\0')) fail("spill must not hold a null character");
  if (options.admit_after == 0) fail("admit_after must be at least 1, got 0");
  if (options.default_key && options.default_key == options.padding_key) {
    fail("default_key must not be the padding_key, which never has a row");
  }
  check(options);
  validate(options.init);
  if (options.dtype == Dtype::float16) {
    const auto check_fit = [](const char* name, double value) {
      if (std::abs(value) > largest_float16)
        fail("{} must fit in float16, and reaches {:g}", name, value);
    };
    check_fit("default", options.default_value);
    check_fit("init", std::visit([](const auto& init) { return reach(init); }, options.init));
  }
  if (options.optimizer) validate(*options.optimizer);
}

void validate(const Optimizer& optimizer) {
  std::visit([](const auto& settings) { check(settings); }, optimizer);
}

void validate(const Initializer& init) {
  std::visit([](const auto& settings) { check(settings); }, init);
}

Draw draw_for(const Initializer& init) {
  return std::visit([](const auto& settings) { return formula(settings); }, init);
}

StateLayout state_layout(const Optimizer& optimizer) {
  return std::visit(
      []<class Formula>(const Formula&) {
        return StateLayout{.slots = {Formula::layout, Formula::slots},
                           .rowwise = rowwise_formula<Formula>};
      },
      step_for(optimizer, 1));
}

bool StateLayout::operator==(const StateLayout& other) const {
  return rowwise == other.rowwise && std::ranges::equal(slots, other.slots);
}

StateLayout state_layout(const TableOptions& options) {
  return options.optimizer ? state_layout(*options.optimizer) : StateLayout{};
}

Dtype stored_state_dtype(const TableOptions& options) {
  return state_layout(options).rowwise ? Dtype::float32 : options.state_dtype;
}

std::size_t waiting_limit(const TableOptions& options) {
  if (options.max_waiting) return *options.max_waiting;
  if (!options.max_rows) return std::size_t{1} << 22;
  return std::clamp(4 * *options.max_rows, std::size_t{1} << 16, max_table_rows);
}

}  // namespace keyrow
