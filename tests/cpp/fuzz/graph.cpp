// A graph that is read must print as itself, and get through the passes and both emitters.
#include "fuzzing.h"
#include "keyrow/fuse.h"

namespace keyrow::fuse {
namespace {

void explain(const Graph& graph, std::size_t choice) {
  alignas(64) static const char never_read[1] = {};
  const Device device = choice % 2 == 0 ? Device{} : Device{0};
  const Template wanted = choice / 2 % 2 == 0 ? Template::cheapest : Template::staged;
  std::vector<Array> inputs;
  for (const int id : graph.inputs()) {
    Shape shape = graph[id].shape;
    for (Dim& dim : shape) dim = dim >= 0 ? dim : static_cast<Dim>(choice / 4 % 4 * 3);
    inputs.emplace_back(never_read, graph[id].dtype, shape, Shape{}, device);
  }
  fuzz::require(!Program(graph, wanted).explain(inputs).source.empty());
}

}  // namespace
}  // namespace keyrow::fuse

void keyrow::fuzz::take(std::string_view input) {
  fuse::Graph graph;
  try {
    graph = fuse::Graph::parse(input);
  } catch (const std::invalid_argument&) {
    return;
  }
  const std::string text = graph.text();
  require(fuse::Graph::parse(text).text() == text);
  try {
    fuse::explain(graph, input.size());
    fuse::explain(gradient(graph, {0}, {0}), input.size());
  } catch (const std::invalid_argument&) {  // NOLINT(bugprone-empty-catch): a proper refusal.
  }
}

KEYROW_FUZZ_TARGET
