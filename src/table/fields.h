// Names each setting once, for the range checks, the checkpoint header and the Python bindings.
//
// describe(settings, field) calls field(name, value) or field(name, value, range) for each member.
#pragma once

#include <array>
#include <concepts>
#include <optional>
#include <string_view>
#include <utility>
#include <variant>

#include "keyrow/options.h"
#include "table/formulas/adagrad.h"

namespace keyrow {

enum class Range : std::uint8_t { finite, not_negative, below_one };

constexpr std::string_view kind_of(const AdamW&) { return "adamw"; }
void describe(AdamW& s, auto&& field) {
  field("lr", s.lr, Range::not_negative);
  field("beta1", s.beta1, Range::below_one);
  field("beta2", s.beta2, Range::below_one);
  field("eps", s.eps, Range::not_negative);
  field("weight_decay", s.weight_decay, Range::not_negative);
  field("amsgrad", s.amsgrad);
  field("maximize", s.maximize);
}

constexpr std::string_view kind_of(const SGD&) { return "sgd"; }
void describe(SGD& s, auto&& field) {
  field("lr", s.lr, Range::not_negative);
  field("momentum", s.momentum, Range::not_negative);
  field("dampening", s.dampening, Range::finite);
  field("weight_decay", s.weight_decay, Range::not_negative);
  field("nesterov", s.nesterov);
  field("maximize", s.maximize);
}

constexpr std::string_view kind_of(const Adagrad&) { return "adagrad"; }
constexpr std::string_view kind_of(const RowwiseAdagrad&) { return "rowwise_adagrad"; }
void describe(any_adagrad auto& s, auto&& field) {
  field("lr", s.lr, Range::not_negative);
  field("lr_decay", s.lr_decay, Range::not_negative);
  field("weight_decay", s.weight_decay, Range::not_negative);
  field("initial_accumulator_value", s.initial_accumulator_value, Range::not_negative);
  field("eps", s.eps, Range::not_negative);
  field("maximize", s.maximize);
}

constexpr std::string_view kind_of(const Ftrl&) { return "ftrl"; }
void describe(Ftrl& s, auto&& field) {
  field("lr", s.lr, Range::not_negative);
  field("l1", s.l1, Range::not_negative);
  field("l2", s.l2, Range::not_negative);
  field("beta", s.beta, Range::not_negative);
  field("initial_accumulator_value", s.initial_accumulator_value, Range::not_negative);
  field("maximize", s.maximize);
}

constexpr std::string_view kind_of(const Normal&) { return "normal"; }
void describe(Normal& s, auto&& field) {
  field("mean", s.mean, Range::finite);
  field("std", s.std, Range::not_negative);
}

constexpr std::string_view kind_of(const Uniform&) { return "uniform"; }
void describe(Uniform& s, auto&& field) {
  field("low", s.low, Range::finite);
  field("high", s.high, Range::finite);
}

constexpr std::string_view kind_of(const Constant&) { return "constant"; }
void describe(Constant& s, auto&& field) { field("value", s.value, Range::finite); }

// Without `capacity` and `device`, which concern one process and are no part of the table.
void describe(TableOptions& s, auto&& field) {
  field("dtype", s.dtype);
  field("optimizer", s.optimizer);
  field("init", s.init);
  field("seed", s.seed);
  field("state_dtype", s.state_dtype);
  field("rounding", s.rounding);
  field("max_rows", s.max_rows);
  field("eviction", s.eviction);
  field("admit_after", s.admit_after);
  field("max_waiting", s.max_waiting);
  field("padding_key", s.padding_key);
  field("default", s.default_value, Range::finite);
  field("default_key", s.default_key);
}

constexpr std::array<std::string_view, 6> names_of(Dtype) {
  return {"float32", "float16", "bfloat16", "float8", "int8", "int4"};
}
constexpr std::array<std::string_view, 2> names_of(Rounding) { return {"stochastic", "nearest"}; }
constexpr std::array<std::string_view, 2> names_of(Eviction) { return {"lru", "lfu"}; }

template <class Enum>
constexpr std::string_view name_of(Enum value) {
  return names_of(value).at(static_cast<std::size_t>(value));
}

template <class T>
inline constexpr bool is_optional = false;
template <class T>
inline constexpr bool is_optional<std::optional<T>> = true;

template <class T>
inline constexpr bool is_variant = false;
template <class... Kinds>
inline constexpr bool is_variant<std::variant<Kinds...>> = true;

// The enumerator of that name, or the variant's alternative of that kind.
template <class T>
std::optional<T> named(std::string_view name) {
  std::optional<T> found;
  if constexpr (std::is_enum_v<T>) {
    for (std::size_t i = 0; i < names_of(T{}).size(); ++i) {
      if (names_of(T{})[i] == name) found = static_cast<T>(i);
    }
  } else {
    [&]<class... Kinds>(const std::variant<Kinds...>&) {
      ((kind_of(Kinds{}) == name ? void(found = Kinds{}) : void()), ...);
    }(T{});
  }
  return found;
}

}  // namespace keyrow
