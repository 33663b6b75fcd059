// Prints expressions for keyrow/fuse/kernel.h, where what changes along the row is a register.
#pragma once

#include "fuse/emit/printer.h"

namespace keyrow::fuse {

class CpuPrinter final : public Printer {
 public:
  using Printer::Printer;

  [[nodiscard]] bool is_register(Expr e) const {
    return has(e->loops, row) && !has(e->loops, lane_loop);
  }

  // `e` for one lane, to be printed in a block that open_lanes() begins.
  Expr in_lanes(Expr e);
  void open_lanes(const std::string& function);

 private:
  [[nodiscard]] bool is_scalar(Expr e) const override { return !is_register(e); }
  std::string render(Expr e) override;
  std::string gather(Expr e);
};

}  // namespace keyrow::fuse
