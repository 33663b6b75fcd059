// A graph of tensor operations around indirect loads. builder.h is the convenient way to make one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace keyrow::fuse {

// The most axes of a value.
inline constexpr std::size_t max_rank = 6;
// The most nodes in a graph.
inline constexpr std::size_t max_nodes = 4096;

// In the order of type promotion. 16-bit floats are computed in float32, and rounded when they are
// cast to or returned.
enum class Dtype : std::uint8_t {
  boolean,
  uint8,
  int8,
  int16,
  int32,
  uint32,
  int64,
  float16,
  bfloat16,
  float32
};

// A fixed size if it is not negative. The others name sizes that the inputs give at run time.
using Dim = std::int64_t;
// The run-time size that has this number.
constexpr Dim dim_numbered(std::int64_t number) { return -1 - number; }
// The number of a run-time size.
constexpr std::int64_t number_of(Dim dim) { return -1 - dim; }

// A size for each axis.
using Shape = std::vector<Dim>;
// Axes by their numbers.
using Axes = std::vector<int>;

// clang-format off
// What a node does.
enum class Op : std::uint8_t {
  input,        // `number` is its place among the inputs.
  constant,     // `number` is the integer, or the bits of the float.
  iota,         // 0, 1, 2 and so on.
  size,         // (iota). Its length, as an int64 with no axes.
  view,         // (x). x's axis j follows the result's axis axes[j], or for -1 has size 1.
  gather,       // (x, indices...). As view, but each -1 takes its position from the next index.
                // If `number` is 1, negative indices wrap.
  scatter_add,  // (x, values, indices...). x, with values added where gather would read.
  spread,       // (x, offsets). x[b] at each position of bag b, and 0 outside all bags.
                // If `number` is 1, there is an offset for each bag, and no position is outside.

  // (x) or (x, offsets). `axes` become 1; with offsets the first becomes the number of bags.
  // If `number` is 1, an empty axis is an error.
  // A tie shares the gradient of max and min, while first_max and first_min give it to the first.
  sum, prod, max, min, first_max, first_min,

  // Elementwise, on operands of the result's shape.
  cast, detach, neg, abs, floor, relu, sqrt, exp, exp2, log, log2, log1p, tanh, erf, sigmoid,
  add, sub, mul, div, pow, copysign, maximum, minimum, remainder, fmod,
  floor_divide, trunc_divide, shift_left, shift_right, bitwise_and, bitwise_or, bitwise_xor,
  eq, ne, lt, le, where,
};
// clang-format on

// One operation. Op says what its operands, `axes` and `number` mean.
struct Node {
  Op op;
  Dtype dtype;
  Shape shape;
  std::vector<int> operands;
  Axes axes;
  std::int64_t number = 0;

  bool operator==(const Node&) const = default;
};

// Always valid: a change that would break it throws std::invalid_argument, which names the node.
class Graph {
 public:
  // Returns the node's number, which is that of an equal node if there is one.
  int add(Node node);
  // Makes a node the next output.
  void add_output(int node);

  // A size that no input has yet.
  [[nodiscard]] Dim new_dim() const { return dim_numbered(static_cast<std::int64_t>(dim_count_)); }

  // Makes two sizes one, to be checked at run time. False if both are fixed and they differ.
  bool equate(Dim a, Dim b);

  [[nodiscard]] const std::vector<Node>& nodes() const { return nodes_; }
  [[nodiscard]] const Node& operator[](int node) const { return nodes_.at(node); }
  [[nodiscard]] const std::vector<int>& inputs() const { return inputs_; }
  [[nodiscard]] const std::vector<int>& outputs() const { return outputs_; }
  [[nodiscard]] std::size_t dim_count() const { return dim_count_; }

  // Whether any node or output uses this node's elements.
  [[nodiscard]] bool reads(int node) const;

  // With all inputs and only the nodes that `outputs` need, and its sizes numbered in order.
  [[nodiscard]] Graph pruned(const std::vector<int>& outputs) const;

  // A line a node, which parse() reads back.
  [[nodiscard]] std::string text() const;
  // Reads what text() wrote.
  static Graph parse(std::string_view text);

 private:
  std::vector<Node> nodes_;
  std::multimap<std::size_t, int> by_hash_;
  std::vector<int> inputs_;
  std::vector<int> outputs_;
  std::size_t dim_count_ = 0;
};

// The backward pass. It takes the graph's inputs, then a gradient for each output listed in
// `given`, and returns one for each input listed in `wanted`. It recomputes all that it needs.
Graph gradient(const Graph& graph, const std::vector<int>& wanted, const std::vector<int>& given);

// The same graph, but with its first output, of rows, as a sum of a few terms that are much
// smaller. A term is three outputs, which come after the others: `sources` and `weights` with an
// element for each row, and `values`. It adds weights[i] * values[sources[i]] to row i, where
// `values` is taken as a list of rows. Attention and pooling have such gradients. Nothing if there
// is no such sum.
std::optional<Graph> factored(const Graph& graph);

// The codes of quantised rows, which are three arrays: codes, scales and offsets. The codes are
// uint8, but those of int4 come eight to an int32.
enum class Codes : std::uint8_t { float8, int8, int4 };

// How rows are summed into bags.
struct Bags {
  bool ragged = false;  // They have int64 offsets. Otherwise each is a row of the numbers.
  bool weighted = false;
  bool mean = false;
  std::uint32_t padding = 0;  // The number of a row of zeros, which counts for nothing.
};

// The same graph, but with its first input looked up where it is used. The result takes uint32 row
// numbers in that input's place. After all other inputs it takes, for ragged bags, an empty bool
// array [bags, 0] and the offsets; then any weights; and then the arrays that hold the rows.
Graph over_rows(const Graph& graph, std::variant<Dtype, Codes> stored,
                const std::optional<Bags>& bags = std::nullopt);

// An operation's name in a graph's text.
std::string_view name(Op op);
// A type's name in that text.
std::string_view name(Dtype dtype);
// The operation that has this name.
Op op_named(std::string_view name);
// The type that has this name.
Dtype dtype_named(std::string_view name);

// The bytes of an element.
std::size_t size_of(Dtype dtype);

}  // namespace keyrow::fuse
