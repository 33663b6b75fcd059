// Zero strides and views that repeat are followed through each operation, so a chain of them, or
// one behind a unary operation, is as cheap as the value that it repeats.
#include "fuse/passes/passes.h"

namespace keyrow::fuse {

std::vector<Bits> fold_broadcasts(Plan& plan) {
  std::vector<Bits> varies;
  for (const Node& node : plan.graph.nodes()) {
    Bits axes = 0;
    if (node.op == Op::input) {
      axes = plan.buffers[node.number].layout.varies;
    } else if (node.op == Op::view || node.op == Op::gather) {
      for (std::size_t j = 0; j < node.axes.size(); ++j) {
        if (node.axes[j] >= 0 && has(varies[node.operands[0]], j)) axes |= bit(node.axes[j]);
      }
      for (const int index : std::span(node.operands).subspan(1)) axes |= varies[index];
    } else if (is_elementwise(node.op)) {
      for (const int operand : node.operands) axes |= varies[operand];
    } else if (is_reduction(node.op)) {
      axes = varies[node.operands[0]] | (has_bags(node) ? bit(node.axes[0]) : 0);
    } else if (node.op != Op::constant) {
      axes = ~Bits{0};
    }
    axes &= real_axes(node.shape);
    if (axes != real_axes(node.shape) && node.op != Op::view && !node.operands.empty()) {
      plan.note("folded the broadcast axes of %{} into zero strides", varies.size());
    }
    varies.push_back(axes);
  }
  return varies;
}

}  // namespace keyrow::fuse
