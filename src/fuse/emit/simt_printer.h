// Prints expressions for keyrow/fuse/simt.h. A thread has a pack of the row that starts at position
// `k`, and is at its element `j`.
#pragma once

#include "fuse/emit/printer.h"

namespace keyrow::fuse {

class SimtPrinter final : public Printer {
 public:
  using Printer::Printer;

  unsigned width = 1;  // Of a pack.

  // Whether a load, or a target, moves a pack at a time.
  [[nodiscard]] bool is_packed(Expr load) const;
  // The elements that the address of its pack is known to be aligned to.
  [[nodiscard]] std::string alignment(Expr load) const;

 private:
  std::string render(Expr e) override;
  std::string pack(Expr load);
};

}  // namespace keyrow::fuse
