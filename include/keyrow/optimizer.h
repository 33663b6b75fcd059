// Optimizer settings. A step changes only the rows in its batch.
#pragma once

#include <variant>

namespace keyrow {

struct AdamW {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 1e-2;
  bool amsgrad = false;
  bool maximize = false;
};

using Optimizer = std::variant<AdamW>;

// Throws std::invalid_argument, naming the setting that is out of range.
void validate(const Optimizer& optimizer);

}  // namespace keyrow
