#include "fuse/emit/simt_printer.h"

#include <bit>
#include <numeric>

namespace keyrow::fuse {

bool SimtPrinter::is_packed(Expr load) const {
  return width > 1 && is_contiguous(plan_, load, row);
}

std::string SimtPrinter::alignment(Expr load) const {
  const Storage& buffer = plan_.buffers[load->number];
  const Layout& layout = buffer.layout;
  if (!layout.aligned) return "1";
  if (!layout.compact || std::has_single_bit(layout.varies)) return std::to_string(width);
  // The buffer's rows may be longer than the loop's.
  const Dim length = buffer.shape[std::bit_width(layout.varies) - 1];
  return std::to_string(is_fixed(length) ? std::gcd(length, width) : 1);
}

std::string SimtPrinter::render(Expr e) {
  if (e->kind == Kind::load && is_packed(e)) return widened(e, pack(e) + ".at[j]");
  if (is_index_check(e) || e->kind == Kind::nonzero) return "faults." + Printer::render(e);
  const bool may_overflow =
      e->op == Op::add || e->op == Op::sub || e->op == Op::mul || e->op == Op::neg;
  if (may_overflow && !is_float(e->type)) return call(name(e->op), e->operands) + ")";
  return Printer::render(e);
}

std::string SimtPrinter::pack(Expr load) {
  const Expr position = terms_.counter(static_cast<std::int64_t>(row));
  const Expr first = terms_.rewrite(
      load, [&](Expr e) { return e == position ? terms_.counter(lane_loop) : nullptr; });
  if (const std::string* const known = scopes_.name_of(first)) return *known;
  const std::string text =
      "load<" + std::to_string(width) + ", " + alignment(load) + ">(" + row_start(load) + " + k)";
  return scopes_.declare(first, new_name(), text);
}

}  // namespace keyrow::fuse
