// The scalar model of the element types. It shares no code with keyrow::reg.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace model {

// A float of 16 or 8 bits, as the list of its values.
class Format {
 public:
  // One of half, bfloat16, e4m3fn, e5m2, e8m0 and hifloat8.
  static const Format& named(std::string_view name);

  [[nodiscard]] float value(unsigned code) const { return values_[code]; }
  [[nodiscard]] std::size_t codes() const { return values_.size(); }
  [[nodiscard]] float largest() const { return value(ladder_.back()); }

  // The value that x rounds to, found by search.
  [[nodiscard]] float round(float x) const;

  // Each value, each midpoint and its two neighbours, of both signs, and the extremes of float.
  [[nodiscard]] std::vector<float> boundaries() const;

 private:
  Format(std::string_view name, std::vector<float> values, double beyond, float overflow);

  std::string_view name_;
  std::vector<float> values_;
  std::vector<unsigned> ladder_;  // The codes of the finite values from zero up, ascending.
  double beyond_;                 // The value that would follow the largest.
  float overflow_;
};

}  // namespace model
