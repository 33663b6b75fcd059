// Optimizer settings. A step changes only the rows in its batch. docs/optimizers.md has the maths.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>
#include <variant>

namespace keyrow {

// As torch.optim.AdamW.
struct AdamW {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 1e-2;
  bool amsgrad = false;
  bool maximize = false;
};

// As torch.optim.SGD.
struct SGD {
  double lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
  bool maximize = false;
};

// As torch.optim.Adagrad.
struct Adagrad {
  double lr = 1e-2;
  double lr_decay = 0;
  double weight_decay = 0;
  double initial_accumulator_value = 0;
  double eps = 1e-10;
  bool maximize = false;
};

// Adagrad with one sum for the whole row.
struct RowwiseAdagrad {
  double lr = 1e-2;
  double lr_decay = 0;
  double weight_decay = 0;
  double initial_accumulator_value = 0;
  double eps = 1e-10;
  bool maximize = false;
};

// FTRL-Proximal.
struct Ftrl {
  double lr = 1e-2;
  double l1 = 0;
  double l2 = 0;
  double beta = 0;
  double initial_accumulator_value = 0;
  bool maximize = false;
};

// The settings of a table's next step.
using Optimizer = std::variant<AdamW, SGD, Adagrad, RowwiseAdagrad, Ftrl>;

// One of the arrays that an optimizer keeps for each row. All start at zero.
struct StateSlot {
  std::string_view name;
  bool squared = false;  // It grows with the gradient's square, so 16 bits hold its square root.

  bool operator==(const StateSlot&) const = default;
};

// What an optimizer keeps for each row.
struct StateLayout {
  std::span<const StateSlot> slots;
  bool rowwise = false;  // A slot is one float32 for the whole row.

  // The numbers in one slot of a row.
  [[nodiscard]] std::size_t columns(std::size_t dim) const { return rowwise ? 1 : dim; }
  // The numbers in all its slots.
  [[nodiscard]] std::size_t width(std::size_t dim) const { return slots.size() * columns(dim); }
  bool operator==(const StateLayout& other) const;
};

// It depends on settings such as amsgrad and momentum.
StateLayout state_layout(const Optimizer& optimizer);

// Throws std::invalid_argument, naming the setting that is out of range.
void validate(const Optimizer& optimizer);

}  // namespace keyrow
