// A graph as text, such as: %3 = gather float32[s1, 64] %0 %2 axes(-1, 1) 1
#include <algorithm>
#include <bit>
#include <charconv>

#include "fuse/graph/operations.h"

namespace keyrow::fuse {
namespace {

// The number of a float constant is its bits, which are followed by the value for readers.
std::string number_text(const Node& node) {
  std::string number = " " + std::to_string(node.number);
  if (node.op != Op::constant) return node.op == Op::input || node.number == 0 ? "" : number;
  if (!is_float(node.dtype)) return number;
  char digits[32];
  const auto value = std::bit_cast<float>(static_cast<std::uint32_t>(node.number));
  return number + "  # " + std::string(digits, std::to_chars(digits, std::end(digits), value).ptr);
}

// Takes the words and numbers of one line in turn.
class Line {
 public:
  explicit Line(std::string_view line) : line_(line), rest_(line.substr(0, line.find('#'))) {}

  bool done() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" ,"), rest_.size()));
    return rest_.empty();
  }

  bool accept(std::string_view word) {
    if (done() || !rest_.starts_with(word)) return false;
    rest_.remove_prefix(word.size());
    return true;
  }

  void require(bool holds) const {
    if (!holds) fail("cannot read this line of a graph: {}", line_.substr(0, 200));
  }

  std::string_view word() {
    require(!done());
    const std::string_view word = rest_.substr(0, rest_.find_first_of(" ["));
    rest_.remove_prefix(word.size());
    return word;
  }

  template <class T>
  T number() {
    require(!done());
    T number{};
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), number);
    require(error == std::errc());
    rest_.remove_prefix(end - rest_.data());
    return number;
  }

 private:
  std::string_view line_;
  std::string_view rest_;
};

Node read_node(Line& line) {
  Node node{.op = op_named(line.word()), .dtype = dtype_named(line.word())};
  line.require(line.accept("["));
  while (!line.accept("]")) {
    const bool fixed = !line.accept("s");
    const Dim number = line.number<Dim>();
    line.require(number >= 0);
    node.shape.push_back(fixed ? number : dim_numbered(number));
  }
  while (line.accept("%")) node.operands.push_back(line.number<int>());
  if (line.accept("axes(")) {
    while (!line.accept(")")) node.axes.push_back(line.number<int>());
  }
  if (!line.done()) node.number = line.number<std::int64_t>();
  return node;
}

}  // namespace

std::string text(const Shape& shape) {
  std::string out = "[";
  for (const Dim dim : shape) {
    if (out.size() > 1) out += ", ";
    out += is_fixed(dim) ? std::to_string(dim) : "s" + std::to_string(number_of(dim));
  }
  return out + "]";
}

std::string text(const Node& node) {
  std::string out(name(node.op));
  out.append(" ").append(name(node.dtype)).append(text(node.shape));
  for (const int operand : node.operands) out += " %" + std::to_string(operand);
  for (std::size_t i = 0; i < node.axes.size(); ++i) {
    out += (i == 0 ? " axes(" : ", ") + std::to_string(node.axes[i]);
  }
  return out + (node.axes.empty() ? "" : ")") + number_text(node);
}

std::string Graph::text() const {
  const Graph graph = pruned(outputs_);
  std::string out;
  for (std::size_t id = 0; id < graph.nodes_.size(); ++id) {
    out += "%" + std::to_string(id) + " = " + fuse::text(graph.nodes_[id]) + "\n";
  }
  out += "return";
  for (const int output : graph.outputs_) out += " %" + std::to_string(output);
  return out + "\n";
}

Graph Graph::parse(std::string_view text) {
  Graph graph;
  while (!text.empty()) {
    const std::size_t length = std::min(text.find('\n'), text.size());
    Line line(text.substr(0, length));
    text.remove_prefix(std::min(length + 1, text.size()));
    if (line.accept("return")) {
      while (line.accept("%")) graph.add_output(line.number<int>());
    } else if (line.accept("%")) {
      const int id = line.number<int>();
      line.require(line.accept("="));
      line.require(graph.add(read_node(line)) == id);
    }
    line.require(line.done());
  }
  return graph;
}

}  // namespace keyrow::fuse
