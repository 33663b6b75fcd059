// How a graph is to be computed, for any device: its buffers, loop nests and stages.
#pragma once

#include <optional>
#include <span>

#include "fuse/expression.h"
#include "keyrow/fuse/kernel/abi.h"
#include "keyrow/fuse/program.h"
#include "runtime/error.h"

namespace keyrow::fuse {

// In bytes, on a GPU.
inline constexpr std::size_t widest_access = 16;

// What a kernel may assume of an input's strides.
struct Layout {
  Bits varies = 0;      // The other axes have size 1 or stride 0.
  bool compact = true;  // Those axes are row-major with no gaps.
  bool unit = true;     // The last of them has stride 1.
  bool aligned =
      true;  // Its address, and its other strides unless it is compact, suit the widest access.
};

enum class Place : std::uint8_t {
  input,
  output,
  workspace,  // Memory that all threads see, from one stage to a later one.
  tile,       // A thread's scratch, for one turn of its stage's outer loops.
  registers,  // A tile of one element.
};

struct Storage {
  int node;
  Place place;
  Dtype dtype;
  Shape shape;
  Layout layout;
  bool zeroed = false;
  Bits dropped = 0;  // The axes that a tile has no room for, as it is used again for each position.
  std::vector<Expr> strides;
  Expr elements = nullptr;      // How many it has room for, if it is compact.
  std::size_t first_stage = 0;  // It is allocated before this stage, and released after the last.
  std::size_t last_stage = 0;
};

struct Loop {
  Dim size;
  Expr begin = nullptr;  // Null unless it runs over one bag, which is a part of `size`.
  Expr end = nullptr;

  bool operator==(const Loop&) const = default;
};

// Whether a loop is run with its bounds as variables, and not built for its size.
inline bool is_long(const Loop& loop) {
  return loop.begin != nullptr || !is_fixed(loop.size) || loop.size == 0 ||
         loop.size > kernel::block;
}

struct Write {
  Expr target;  // A load of the element that is written.
  Expr value;
  // A reduction over the nest's inner loops, or scatter_add, which adds their sum to the target.
  // Otherwise the value is stored.
  std::optional<Op> combine;
};

// Comes after all loops, and nothing changes with it.
inline constexpr std::size_t no_loop = 31;

// How a team of GPU threads divides a nest.
struct Lanes {
  unsigned count = 1;            // Threads along the row.
  unsigned width = 1;            // Neighbouring elements that each takes at once.
  std::size_t sliced = no_loop;  // The loop that the team's groups of `count` threads divide.
};

struct Nest {
  std::vector<Loop> loops;
  std::size_t kept = 0;         // The loops from here on are reduced over.
  std::size_t independent = 0;  // Turns of the loops before this one write different elements.
  std::size_t row = no_loop;    // The loop that lanes run along.
  std::vector<Write> writes;
  double cost = 0;  // Of an element.
  Lanes lanes;

  [[nodiscard]] bool has_row() const { return row != no_loop; }
  [[nodiscard]] bool scatters() const { return writes[0].combine == Op::scatter_add; }
  // Each expression in it, the targets included.
  [[nodiscard]] std::vector<Expr> touched() const;
  // Its cost with these run-time numbers.
  [[nodiscard]] double work(std::span<const std::int64_t> numbers) const;
};

// A stable sort of pairs, by the buffers that hold them.
struct Sort {
  int keys, values, sorted_keys, sorted_values;
  Expr key_limit;
};

// Nests that share their first `shared` loops, which threads divide. Threads wait between stages.
struct Stage {
  std::vector<Nest> nests;
  std::size_t shared = 0;
  // For a scatter with no independent loop: threads divide this axis of the target instead, and
  // each runs all loops but adds only to its own part. So the order of additions is fixed.
  std::optional<std::size_t> owned_axis;

  // On a GPU, each of the `items` turns of the shared loops goes to a team of threads.
  std::vector<Expr> turns;  // Of each shared loop. One turn of a row covers all its lanes.
  Expr items = nullptr;
  unsigned team = 1;
  std::optional<Sort> sort;  // It follows the nests.
};

struct Check {
  enum What : std::uint8_t { index, offsets, divisor } what;
  int node;
};

struct Plan {
  Graph graph;
  Template kind;
  Device device;
  Terms terms;
  std::vector<Expr> derived_sizes;  // They are numbered after the graph's own.
  std::size_t number_count = 0;     // All sizes, and then the strides that they do not imply.
  std::vector<Storage> buffers;     // The inputs come first.
  std::vector<int> outputs;         // The buffer of each.
  std::vector<Stage> stages;
  std::vector<Check> checks;
  std::vector<std::string> rewrites;

  template <class... Args>
  void note(std::format_string<const Args&...> format, const Args&... args) {
    rewrites.push_back(formatted(format, args...));
  }
};

inline std::int64_t size_at(Dim dim, std::span<const std::int64_t> numbers) {
  return is_fixed(dim) ? dim : numbers[number_of(dim)];
}

// A sum, product or quotient of sizes.
std::int64_t evaluate(Expr e, std::span<const std::int64_t> numbers);

// The axes whose size is not a fixed 1.
Bits real_axes(const Shape& shape);

// Whether a load reads neighbouring elements as `loop` counts.
bool is_contiguous(const Plan& plan, Expr load, std::size_t loop);

}  // namespace keyrow::fuse
