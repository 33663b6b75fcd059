// Nested blocks of source text. A value is declared in the outermost block that has all the loops
// it depends on, which hoists it out of the others.
#pragma once

#include <map>
#include <string>

#include "fuse/expression.h"

namespace keyrow::fuse {

class Scopes {
 public:
  // `loops` are those that the block's head adds.
  void open(const std::string& head, Bits loops = 0, std::string tail = "}");
  // What would be declared just outside of this block is declared in it, and so is skipped with it.
  void open_branch(const std::string& condition);
  void close();
  void close_to(std::size_t depth);
  // Closes the innermost block, and returns it to be a part of a line.
  std::string take();

  [[nodiscard]] std::size_t depth() const { return stack_.size(); }

  void line(const std::string& text) { append(stack_.back(), text); }
  void outermost_line(const std::string& text) { append(stack_.front(), text); }
  void hoist(Bits loops, const std::string& text) { append(home(loops), text); }

  // Hoists `const auto name = text;`.
  std::string declare(Expr e, const std::string& name, const std::string& text);
  [[nodiscard]] const std::string* name_of(Expr e) const;

 private:
  struct Scope {
    std::string text;
    Bits loops;
    std::string tail;
    bool branch = false;
    std::map<Expr, std::string> names;
  };

  Scope& home(Bits loops);
  static void append(Scope& scope, const std::string& text);

  std::vector<Scope> stack_;
};

}  // namespace keyrow::fuse
