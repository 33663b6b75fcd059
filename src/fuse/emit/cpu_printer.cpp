#include "fuse/emit/cpu_printer.h"

namespace keyrow::fuse {
namespace {

// Registers have no instruction for these, or no room for their operands.
bool is_scalar_only(Expr e) {
  if (e->kind != Kind::operation || e->operands.back()->type == Dtype::int64) return true;
  return (e->op >= Op::remainder && e->op <= Op::shift_right) ||
         (e->op == Op::cast && !is_float(e->type));
}

}  // namespace

std::string CpuPrinter::render(Expr e) {
  if (e->kind == Kind::lane) return call("lane", e->operands) + ", at, k)";
  if (is_register(e) && e->kind == Kind::load && is_contiguous(plan_, e, row)) {
    return "load(" + row_start(e) + ", at)";
  }
  return is_register(e) && is_scalar_only(e) ? gather(e) : Printer::render(e);
}

std::string CpuPrinter::gather(Expr e) {
  const Expr scalar = in_lanes(e);
  open_lanes("gather");
  const std::string value = scalar->kind == Kind::load ? element(scalar) : print(scalar);
  scopes_.line("return " + value + ";");
  return scopes_.take();
}

// Integers and loads are redone as scalars. Float arithmetic stays in registers.
Expr CpuPrinter::in_lanes(Expr e) {
  return terms_.rewrite(e, [&](Expr part) -> Expr {
    if (!is_register(part)) return part;
    if (part->kind == Kind::counter) return terms_.counter(lane_loop);
    if (part == e || !is_float(part->type) || is_scalar_only(part)) return nullptr;
    variable(part);
    return terms_.make({Kind::lane, part->type, lane_loop, {part}});
  });
}

void CpuPrinter::open_lanes(const std::string& function) {
  scopes_.open(function + "(at, [&](Index k) KEYROW_LAMBDA {", bit(lane_loop),
               function == "gather" ? "})" : "});");
}

}  // namespace keyrow::fuse
