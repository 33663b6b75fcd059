// Prints expressions as C++ for keyrow/fuse/kernel.h.
#pragma once

#include "fuse/emit/scopes.h"
#include "fuse/plan.h"

namespace keyrow::fuse {

std::string cpp_type(Dtype dtype);

class Printer {
 public:
  Printer(Plan& plan, Scopes& scopes) : plan_(plan), terms_(plan.terms), scopes_(scopes) {}

  // What depends on this loop is a register.
  std::size_t row = no_loop;

  std::string print(Expr e);
  // The same, always as a variable or a literal.
  std::string variable(Expr e);
  std::string new_name() { return "x" + std::to_string(names_++); }

  [[nodiscard]] bool is_register(Expr e) const;

  // The element that a scalar load reads, and the row that a load along `row` reads.
  std::string element(Expr load);
  std::string row_start(Expr load);

  // `e` for one lane, to be printed in a block that open_lanes() begins.
  Expr in_lanes(Expr e);
  void open_lanes(const std::string& function);

 private:
  std::string argument(Expr e);
  std::string render(Expr e);
  std::string operation(Expr e);
  std::string gather(Expr e);
  std::string call(std::string_view function, const std::vector<Expr>& operands);
  std::string operand(Expr e);
  std::string buffer(std::int64_t number);
  std::string pointer(Expr load, Bits loops);
  Expr offset(Expr load, Bits loops, bool changing);

  Plan& plan_;
  Terms& terms_;
  Scopes& scopes_;
  std::set<std::int64_t> declared_;
  int names_ = 0;
};

}  // namespace keyrow::fuse
