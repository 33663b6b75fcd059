// First values of new rows. Each depends on the table's seed, the key and the column alone.
#pragma once

#include <variant>

namespace keyrow {

struct Normal {
  double mean = 0.0;
  double std = 0.01;
};

struct Uniform {
  double low;
  double high;
};

struct Constant {
  double value;
};

using Initializer = std::variant<Normal, Uniform, Constant>;

// Throws std::invalid_argument, naming the setting that is out of range.
void validate(const Initializer& init);

}  // namespace keyrow
