#include "fuse/emit/scopes.h"

#include <algorithm>

namespace keyrow::fuse {

void Scopes::open(const std::string& head, Bits loops, std::string tail) {
  stack_.push_back({head, loops | (stack_.empty() ? 0 : stack_.back().loops), std::move(tail)});
}

void Scopes::open_branch(const std::string& condition) {
  open("if (" + condition + ") {");
  stack_.back().branch = true;
}

std::string Scopes::take() {
  std::string text = stack_.back().text + "\n" + stack_.back().tail;
  stack_.pop_back();
  return text;
}

void Scopes::close() {
  const std::string text = take();
  line(text);
}

void Scopes::close_to(std::size_t depth) {
  while (stack_.size() > depth) close();
}

std::string Scopes::declare(Expr e, const std::string& name, const std::string& text) {
  Scope& scope = home(e->loops);
  append(scope, "const auto " + name + " = " + text + ";");
  return scope.names[e] = name;
}

const std::string* Scopes::name_of(Expr e) const {
  for (const Scope& scope : stack_) {
    if (const auto found = scope.names.find(e); found != scope.names.end()) return &found->second;
  }
  return nullptr;
}

Scopes::Scope& Scopes::home(Bits loops) {
  const auto found =
      std::ranges::find_if(stack_, [&](const Scope& scope) { return (loops & ~scope.loops) == 0; });
  if (found == stack_.end()) fail<std::logic_error>("keyrow bug: a value is outside of its loop");
  return stack_.back().branch && found == stack_.end() - 2 ? stack_.back() : *found;
}

void Scopes::append(Scope& scope, const std::string& text) {
  for (const char c : "\n" + text) {
    scope.text += c;
    if (c == '\n') scope.text += "  ";
  }
}

}  // namespace keyrow::fuse
