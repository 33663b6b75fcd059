// The passes, in the order that pipeline.cpp runs them.
#pragma once

#include "fuse/plan.h"

namespace keyrow::fuse {

// The plan for inputs laid out like these. `sizes` only steer its choices: it is right for any.
Plan make_plan(const Graph& graph, Template wanted, std::span<const Array> inputs,
               std::span<const std::int64_t> sizes);

// Gives a reduction over the outermost axis a loop that threads can divide.
void split_reductions(Plan& plan);

// Makes the buffers of the inputs.
void classify_layouts(Plan& plan, std::span<const Array> inputs);
// Whether a kernel that assumes this buffer's layout can read the array.
bool fits(const Storage& buffer, const Array& array);

// For each node, the axes that it varies along. The rest are broadcasts, and cost no loop.
std::vector<Bits> fold_broadcasts(Plan& plan);

// The sizes that nests walk bag by bag, each with a spread whose bags hold all its positions.
std::map<Dim, int> find_partitions(const Plan& plan);

// For each node, whether it is written to a buffer, and not computed where it is used.
std::vector<bool> keep_values(Plan& plan, const std::vector<Bits>& varies,
                              std::span<const std::int64_t> sizes);

// A buffer and a nest for each kept value and each output, in an order that they can run in.
std::vector<Nest> lower_nests(Plan& plan, const std::vector<Bits>& varies,
                              const std::vector<bool>& kept);

// Puts nests under shared outer loops wherever their reads allow.
void group_stages(Plan& plan, std::vector<Nest> nests, std::span<const std::int64_t> sizes);

// For a GPU: turns each scatter whose additions may collide into a sort, and sums of its runs.
void sort_scatters(Plan& plan);

// For a GPU: sizes each stage's teams, and divides each nest among a team's threads.
void assign_lanes(Plan& plan);

// Decides where each buffer lives, and from that its strides and lifetime.
void plan_buffers(Plan& plan);

}  // namespace keyrow::fuse
