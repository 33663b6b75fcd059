// First values of new rows. Each depends on the table's seed, the key and the column alone.
#pragma once

#include <variant>

namespace keyrow {

// Draws lie within 5.3 standard deviations.
struct Normal {
  double mean = 0.0;
  double std = 0.01;
};

// Draws evenly between `low` and `high`.
struct Uniform {
  double low;
  double high;
};

// Starts each element at `value`.
struct Constant {
  double value;
};

// How a table's new rows start.
using Initializer = std::variant<Normal, Uniform, Constant>;

// Throws std::invalid_argument, naming the setting that is out of range.
void validate(const Initializer& init);

}  // namespace keyrow
