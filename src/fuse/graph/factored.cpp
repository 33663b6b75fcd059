// Pooling repeats a bag's gradient for each of its keys, and a dot product repeats the query. This
// finds such repeated rows and their weights in a gradient, so that no row is written for each key.
#include <algorithm>
#include <array>
#include <functional>
#include <ranges>
#include <span>

#include "fuse/graph/building.h"

namespace keyrow::fuse {
namespace {

// A table sorts each term's keys, so more would cost more than the rows that they spare.
constexpr std::size_t most_terms = 4;

// weight * values[index], or with no index weight * values. The weight does not vary along a row.
// All have the result's rank, and size 1 where they are repeated, but indexed values have two axes.
struct Product {
  Value weight;
  std::optional<Value> values = std::nullopt;  // If not set, ones.
  std::optional<Value> index = std::nullopt;
};

using Products = std::optional<std::vector<Product>>;

class Factoring {
 public:
  Factoring(Graph& graph, Shape shape)
      : graph_(graph), shape_(std::move(shape)), last_(static_cast<int>(shape_.size()) - 1) {}

  Products of(int id) {
    if (!products_.contains(id)) products_[id] = find(id);
    return products_[id];
  }

  // The sources, weights and values.
  std::array<int, 3> arrays(const Product& term) {
    const Shape keys(shape_.begin(), shape_.end() - 1);
    const auto by_key = [&](Value x) { return expand(squeeze(x, {-1}), keys).node; };
    const Value values = term.values.value_or(filled(Dtype::float32, 1));
    Shape rows = values.shape();
    rows.back() = shape_.back();
    const Value index = term.index ? *term.index : row_numbers(rows);
    return {by_key(cast(index, Dtype::int32)), by_key(term.weight), expand(values, rows).node};
  }

 private:
  Value filled(Dtype dtype, int number) {
    return constant(graph_, dtype, number, Shape(shape_.size(), 1));
  }

  // The number of each row of an array, in row-major order.
  Value row_numbers(Shape shape) {
    shape.back() = 1;
    Value number = filled(Dtype::int64, 0);
    for (int axis = 0; axis < last_; ++axis) {
      if (shape[axis] == 1) continue;
      number =
          (number * size(graph_, shape[axis])) + view(iota(graph_, shape[axis]), shape, {axis});
    }
    return number;
  }

  // The node, with size 1 on the axes along which it only repeats.
  Value compact(int id) {
    if (const auto found = compact_.find(id); found != compact_.end()) return found->second;
    Node node = graph_[id];
    const Shape whole = node.shape;
    const auto keep_followed = [&] {
      for (const int axis : node.axes) {
        if (axis >= 0) node.shape[axis] = whole[axis];
      }
    };
    if (node.op == Op::constant || node.op == Op::view) {
      std::ranges::fill(node.shape, 1);
      keep_followed();
    } else if (is_elementwise(node.op) || node.op == Op::gather) {
      const auto operands = std::span(node.operands).subspan(node.op == Op::gather ? 1 : 0);
      std::vector<Value> parts;
      for (const int operand : operands) parts.push_back(compact(operand));
      node.shape = broadcast(node.op, parts);
      keep_followed();
      for (auto&& [operand, part] : std::views::zip(operands, parts))
        operand = expand(part, node.shape).node;
    }
    return compact_[id] = add(graph_, std::move(node));
  }

  [[nodiscard]] bool repeats_rows(Value x) const {
    return !std::ranges::equal(x.shape() | std::views::take(last_),
                               shape_ | std::views::take(last_));
  }

  [[nodiscard]] static bool is_one_row(Value x) {
    return std::ranges::count(x.shape() | std::views::take(x.rank() - 1), 1) == x.rank() - 1;
  }

  Products find(int id) {
    const Node node = graph_[id];
    const Value x = compact(id);
    const Value one = filled(Dtype::float32, 1);
    if (node.dtype != Dtype::float32) return {};
    if (x.dim(-1) == 1) return {{{x}}};
    if (repeats_rows(x)) return {{{one, x}}};
    const auto& operands = node.operands;
    switch (node.op) {
      case Op::gather:
        return load(node);
      case Op::neg:
        return weighted(operands[0], [](Value weight) { return -weight; });
      case Op::add:
        return sum(of(operands[0]), of(operands[1]));
      case Op::sub:
        return sum(of(operands[0]), weighted(operands[1], [](Value weight) { return -weight; }));
      case Op::mul:
        return product(of(operands[0]), of(operands[1]));
      case Op::div:
        return quotient(operands[0], compact(operands[1]));
      case Op::where:
        return choice(compact(operands[0]), operands[1], operands[2]);
      default:
        return {};
    }
  }

  Products load(const Node& node) {
    const Value source{&graph_, node.operands[0]};
    const Value index = compact(node.operands[1]);
    if (node.axes != Axes{-1, last_} || index.dim(-1) != 1 || source.dim(1) != shape_.back())
      return {};
    // Loading the row's own number checks and wraps the index as the node does.
    const Negative negative = node.number == 1 ? Negative::wraps : Negative::fails;
    return {{{filled(Dtype::float32, 1), source,
              take(iota(graph_, source.dim(0)), {index}, 0, negative)}}};
  }

  Products weighted(int id, const std::function<Value(Value)>& change) {
    Products terms = of(id);
    if (terms) {
      for (Product& term : *terms) term.weight = change(term.weight);
    }
    return terms;
  }

  Products quotient(int id, Value divisor) {
    if (divisor.dim(-1) != 1) return {};
    return weighted(id, [=](Value weight) { return weight / divisor; });
  }

  Products choice(Value condition, int yes, int no) {
    if (condition.dim(-1) != 1) return {};
    const auto side = [&](int id, Value taken) -> Products {
      if (graph_[id].op == Op::constant && graph_[id].number == 0) return Products(std::in_place);
      return weighted(id, [=](Value weight) { return where(taken, weight, 0); });
    };
    const Products first = side(yes, condition);
    return sum(first, side(no, eq(condition, false)));
  }

  static Products sum(Products a, const Products& b) {
    if (!a || !b) return {};
    const auto rows = [](const Product& term) {
      return std::pair(term.values ? term.values->node : -1, term.index ? term.index->node : -1);
    };
    for (const Product& term : *b) {
      const auto same = std::ranges::find(*a, rows(term), rows);
      if (same != a->end()) {
        same->weight = same->weight + term.weight;
      } else {
        a->push_back(term);
      }
    }
    return a->size() <= most_terms ? a : std::nullopt;
  }

  Products product(const Products& a, const Products& b) {
    if (!a || !b) return {};
    Products all(std::in_place);
    for (const auto& [x, y] : std::views::cartesian_product(*a, *b)) {
      all = sum(all, y.index || !x.values ? times(y, x) : times(x, y));
    }
    return all;
  }

  Products times(Product a, const Product& b) {
    a.weight = a.weight * b.weight;
    if (!b.values) return {{a}};
    if (!a.index) {
      a.values = a.values.value() * *b.values;
      return repeats_rows(*a.values) ? Products({a}) : std::nullopt;
    }
    if (b.index || !is_one_row(*b.values)) return {};
    Axes follows(shape_.size(), -1);
    follows.back() = 1;
    a.values = a.values.value() * view(*b.values, a.values.value().shape(), follows);
    return {{a}};
  }

  Graph& graph_;
  Shape shape_;
  int last_;
  std::map<int, Value> compact_;
  std::map<int, Products> products_;
};

}  // namespace

std::optional<Graph> factored(const Graph& graph) {
  if (graph.outputs().empty()) fail("the graph has no outputs");
  const int rows = graph.outputs()[0];
  if (graph[rows].shape.size() < 2) return {};
  Graph both = graph;
  Factoring factoring(both, graph[rows].shape);
  const Products terms = factoring.of(rows);
  if (!terms || terms->empty()) return {};
  std::vector<int> outputs(graph.outputs().begin() + 1, graph.outputs().end());
  for (const Product& term : *terms) outputs.append_range(factoring.arrays(term));
  return both.pruned(outputs);
}

}  // namespace keyrow::fuse
