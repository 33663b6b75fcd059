// Prints scalar expressions as C++. Each device adds its own way along a row.
#pragma once

#include "fuse/emit/scopes.h"
#include "fuse/plan.h"

namespace keyrow::fuse {

// An emitter's own loop along the row, whose counter is `k`. It comes after those of any nest.
inline constexpr std::int64_t lane_loop = max_rank + 2;

std::string cpp_type(Dtype dtype);
std::string_view reducer(std::optional<Op> op);

class Printer {
 public:
  Printer(Plan& plan, Scopes& scopes) : plan_(plan), terms_(plan.terms), scopes_(scopes) {}
  virtual ~Printer() = default;

  std::size_t row = no_loop;

  std::string print(Expr e);
  // The same, always as a variable or a literal.
  std::string variable(Expr e);
  std::string new_name() { return "x" + std::to_string(names_++); }

  std::string buffer(std::int64_t number);
  // The element that a scalar load reads, and the row that a load along `row` reads.
  std::string element(Expr load);
  std::string row_start(Expr load);

  // The call that takes a write's value into the accumulator at `at`.
  std::string accumulation(const Write& write, const std::string& at);
  [[nodiscard]] std::string stored_type(Expr load) const {
    return cpp_type(plan_.buffers[load->number].dtype);
  }
  // A value in the type that its target is stored in.
  [[nodiscard]] std::string narrowed(Expr target, const std::string& value) const;

 protected:
  [[nodiscard]] virtual bool is_scalar(Expr) const { return true; }
  virtual std::string render(Expr e);
  std::string call(std::string_view function, const std::vector<Expr>& operands);
  [[nodiscard]] std::string widened(Expr load, const std::string& stored) const;

  Plan& plan_;
  Terms& terms_;
  Scopes& scopes_;

 private:
  std::string argument(Expr e);
  std::string operation(Expr e);
  std::string operand(Expr e);
  std::string pointer(Expr load, Bits loops);
  Expr offset(Expr load, Bits loops, bool changing);

  std::set<std::int64_t> declared_;
  int names_ = 0;
};

}  // namespace keyrow::fuse
