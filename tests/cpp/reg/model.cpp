#include "model.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <fstream>
#include <stdexcept>
#include <string>

namespace model {
namespace {

std::vector<float> ieee(unsigned exponent_bits, unsigned mantissa_bits, bool has_infinity) {
  const int steps = static_cast<int>(1U << mantissa_bits);
  const int top = static_cast<int>(1U << exponent_bits) - 1;
  std::vector<float> values;
  for (const float sign : {1.0F, -1.0F}) {
    for (int e = 0; e <= top; ++e) {
      for (int m = 0; m < steps; ++m) {
        const double size =
            std::ldexp((e == 0 ? 0.0 : 1.0) + (1.0 * m / steps), std::max(e, 1) - (top / 2));
        const bool special = e == top && (has_infinity || m == steps - 1);
        const float special_value = m == 0 ? INFINITY : NAN;
        values.push_back(sign * (special ? special_value : static_cast<float>(size)));
      }
    }
  }
  return values;
}

std::vector<float> powers_of_two() {
  std::vector<float> values(256, NAN);
  for (int code = 0; code < 255; ++code) values[code] = std::ldexp(1.0F, code - 127);
  return values;
}

std::vector<float> listed_hifloat8() {
  std::ifstream file(KEYROW_TEST_DATA "/hif8.csv");
  std::string line;
  std::getline(file, line);
  std::vector<float> values;
  while (std::getline(file, line)) values.push_back(std::stof(line.substr(line.find(',') + 1)));
  if (values.size() != 256) throw std::runtime_error("cannot read hif8.csv");
  return values;
}

}  // namespace

Format::Format(std::string_view name, std::vector<float> values, double beyond, float overflow)
    : name_(name), values_(std::move(values)), beyond_(beyond), overflow_(overflow) {
  for (unsigned code = 0; code < codes(); ++code) {
    if (std::isfinite(value(code)) && !std::signbit(value(code))) ladder_.push_back(code);
  }
  std::ranges::sort(ladder_, {}, [&](unsigned code) { return value(code); });
}

const Format& Format::named(std::string_view name) {
  static const std::vector<Format> all{{"half", ieee(5, 10, true), 65536, INFINITY},
                                       {"bfloat16", ieee(8, 7, true), 0x1p128, INFINITY},
                                       {"e4m3fn", ieee(4, 3, false), 480, NAN},
                                       {"e5m2", ieee(5, 2, true), 65536, INFINITY},
                                       {"e8m0", powers_of_two(), 0x1p128, NAN},
                                       {"hifloat8", listed_hifloat8(), 49152, INFINITY}};
  return *std::ranges::find(all, name, &Format::name_);
}

float Format::round(float x) const {
  if (std::isnan(x) || (name_ == "e8m0" && x <= 0)) return NAN;
  if (name_ == "e8m0" && x < value(0)) return value(0);
  const double size = std::abs(x);
  const auto above =
      std::ranges::upper_bound(ladder_, size, {}, [&](unsigned code) { return value(code); });
  const unsigned low = *(above - 1);
  const double middle = (value(low) + (above == ladder_.end() ? beyond_ : value(*above))) / 2;
  const bool tie_goes_up = name_ == "hifloat8" || name_ == "e8m0" || low % 2 == 1;
  float rounded = value(low);
  if (size > middle || (size == middle && tie_goes_up))
    rounded = above == ladder_.end() ? overflow_ : value(*above);
  return name_ == "hifloat8" && rounded == 0 ? 0 : std::copysign(rounded, x);
}

std::vector<float> Format::boundaries() const {
  std::vector<float> points{0, FLT_TRUE_MIN, FLT_MIN, FLT_MAX, INFINITY, NAN};
  for (std::size_t i = 0; i < ladder_.size(); ++i) {
    const float low = value(ladder_[i]);
    const auto middle =
        static_cast<float>((low + (i + 1 < ladder_.size() ? value(ladder_[i + 1]) : beyond_)) / 2);
    for (const float point : {low, middle}) {
      points.insert(points.end(),
                    {std::nextafter(point, 0.0F), point, std::nextafter(point, INFINITY)});
    }
  }
  for (std::size_t i = points.size(); i-- > 0;) points.push_back(-points[i]);
  return points;
}

}  // namespace model
