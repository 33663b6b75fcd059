// Turns "the element of a node at these coordinates" into an expression.
#pragma once

#include <map>

#include "fuse/plan.h"

namespace keyrow::fuse {

using Coordinates = std::vector<Expr>;

class Elements {
 public:
  explicit Elements(Plan& plan);

  // The buffer that each node is read from, or -1 if it is computed in place.
  std::vector<int> buffers;

  Expr read(int id, const Coordinates& at);
  Expr compute(int id, const Coordinates& at);
  Expr load(int buffer, Coordinates at);

  // Where a view, gather or scatter goes in its source or target.
  Coordinates address(int id, const Coordinates& at);

  // The loop over one bag of a node's offsets, which divide `size` positions. Nodes with the same
  // offsets get equal loops.
  Loop bag(int id, Expr number, Dim size);

 private:
  Expr elementwise(int id, const Coordinates& at);
  Expr check(Kind kind, Check::What what, int id, std::vector<Expr> operands);

  Plan& plan_;
  Terms& terms_;
  std::map<std::pair<int, Coordinates>, Expr> computed_;
  std::map<std::pair<int, Check::What>, std::int64_t> checks_;  // The number of each node's check.
};

}  // namespace keyrow::fuse
