#include "fuse/emit/simt.h"

#include "fuse/emit/simt_printer.h"
#include "runtime/cuda/driver.h"
#include "runtime/error.h"

namespace keyrow::fuse {
namespace {

// Unrolling a reduction's innermost loop puts that many turns' loads in flight. A costly turn has
// enough to do without, and would run out of registers.
constexpr int turns_in_flight = 4;
constexpr int most_cost_in_flight = 200;
// On a multiprocessor. Left to choose, ptxas saves registers by spilling and by waiting for each
// load.
constexpr int least_blocks = 1;

class KernelEmitter {
 public:
  KernelEmitter(Plan& plan, const Stage& stage)
      : terms_(plan.terms), stage_(stage), printer_(plan, scopes_) {}

  std::string run(std::size_t number) {
    scopes_.open(formatted(
        "extern \"C\" __global__ void __launch_bounds__({}, {}) stage{}(const Launch launch) {{",
        cuda::block_threads, least_blocks, number));
    scopes_.line("Faults faults;");
    open_items();
    for (const Nest& nest : stage_.nests) {
      if (nest_ != nullptr) scopes_.line(formatted("__syncwarp(peers<{}>());", stage_.team - 1));
      nest_ = &nest;
      printer_.row = nest.row;
      printer_.width = nest.lanes.width;
      open_loops(0, nest.kept);
      store(nest.kept < nest.loops.size() ? reduce() : Names{});
      scopes_.close_to(2);
    }
    scopes_.close();
    scopes_.line("faults.report(launch.failed, launch.record);");
    return scopes_.take();
  }

 private:
  using Names = std::vector<std::string>;

  // The bits of a thread's number that say its lane, and its slice.
  [[nodiscard]] unsigned lane_bits() const { return nest_->lanes.count - 1; }
  [[nodiscard]] unsigned slice_bits() const { return stage_.team - nest_->lanes.count; }
  // Those in which threads differ that work on different turns of these loops.
  [[nodiscard]] unsigned bits_of(std::size_t first, std::size_t last) const {
    const auto among = [&](std::size_t loop) { return loop >= first && loop < last; };
    return (among(nest_->row) ? lane_bits() : 0) | (among(nest_->lanes.sliced) ? slice_bits() : 0);
  }

  void open_items() {
    const std::size_t row = stage_.nests[0].row;
    std::string head = formatted(
        "#pragma unroll 1\nfor (Index item = first_item({}); item < {}; item += team_count({})) "
        "{{\n  Index rest = item;",
        stage_.team, printer_.variable(stage_.items), stage_.team);
    for (std::size_t i = stage_.shared; i-- > 0;) {
      head += formatted("\n  const Index {} = {}", i == row ? "turn" : formatted("i{}", i),
                        i == 0 ? "rest;" : "peel(rest, " + printer_.print(stage_.turns[i]) + ");");
    }
    scopes_.open(head, (bit(stage_.shared) - 1) & ~bit(row));
  }

  [[nodiscard]] std::string unrolling(std::size_t loop) const {
    if (loop < nest_->kept) return "#pragma unroll 1\n";  // No load may pass its stores.
    int cost = 0;
    for (const Expr e : nest_->touched()) {
      if (!has(e->loops, loop) || e->operands.empty()) continue;
      cost +=
          facts(e->op).cost * static_cast<int>(has(e->loops, nest_->row) ? nest_->lanes.width : 1);
    }
    // A row that a thread covers in two turns does not count as a loop.
    const Lanes& lanes = nest_->lanes;
    const std::size_t last = nest_->loops.size() - 1;
    const Dim size = nest_->loops[last].size;
    const bool is_short =
        last == nest_->row && is_fixed(size) && size <= Dim{lanes.count} * lanes.width * 2;
    const bool innermost = loop == last || (loop + 1 == last && is_short);
    return formatted("#pragma unroll {}\n",
                     innermost && cost <= most_cost_in_flight ? turns_in_flight : 1);
  }

  void open_loops(std::size_t first, std::size_t last) {
    const Lanes& lanes = nest_->lanes;
    for (std::size_t i = first; i < last; ++i) {
      if (i < stage_.shared && i != nest_->row) continue;
      const Loop& loop = nest_->loops[i];
      std::string begin = loop.begin != nullptr ? printer_.print(loop.begin) : "0";
      const std::string end =
          printer_.variable(loop.end != nullptr ? loop.end : terms_.size(loop.size));
      if (i == nest_->row) {
        open_packs(begin, end);
        continue;
      }
      const unsigned slices = i == lanes.sliced ? stage_.team / lanes.count : 1;
      if (slices > 1) begin += formatted(" + slice({}, {})", lanes.count, stage_.team);
      scopes_.open(formatted("{}for (Index i{} = {}; i{} < {}; i{} += {}) {{", unrolling(i), i,
                             begin, i, end, i, slices),
                   bit(i));
    }
  }

  void open_packs(const std::string& begin, const std::string& end) {
    const Loop& loop = nest_->loops[nest_->row];
    const Dim step = Dim{nest_->lanes.count} * nest_->lanes.width;
    const std::string mine = formatted("lane({}) * {}", nest_->lanes.count, nest_->lanes.width);
    const std::string start = formatted("const Index k = turn * {} + {};", step, mine);
    std::string head = unrolling(nest_->row);
    if (nest_->row < stage_.shared) {
      head = formatted("if ({} k < {}) {{", start, end);
    } else if (is_fixed(loop.size) && loop.begin == nullptr) {
      // Counted in turns, so that the compiler knows how many there are.
      head += formatted("for (Index turn = 0; turn < {}; ++turn) {{\n  {}",
                        (loop.size + step - 1) / step, start);
      if (loop.size % step != 0) head += formatted("\n  if (k >= {}) break;", end);
    } else {
      head += formatted("for (Index k = {} + {}; k < {}; k += {}) {{", begin, mine, end, step);
    }
    scopes_.open(head, bit(lane_loop));
  }

  void open_elements() {
    scopes_.open(
        formatted("#pragma unroll\nfor (int j = 0; j < {}; ++j) {{\n  const Index i{} = k + j;",
                  nest_->lanes.width, nest_->row),
        bit(nest_->row));
  }

  // Returns each write's result.
  Names reduce() {
    const bool across_rows = nest_->row < nest_->kept;
    const std::string at = across_rows ? "j" : "0";
    Names totals;
    for (const Write& write : nest_->writes) {
      scopes_.line(formatted("Totals<{}, {}, {}> {};", reducer(write.combine),
                             cpp_type(write.value->type), across_rows ? nest_->lanes.width : 1,
                             totals.emplace_back(printer_.new_name())));
    }
    const std::size_t depth = scopes_.depth();
    open_loops(nest_->kept, nest_->loops.size());
    if (nest_->has_row()) open_elements();
    for (std::size_t i = 0; i < totals.size(); ++i) {
      scopes_.line(totals[i] + printer_.accumulation(nest_->writes[i], at));
    }
    scopes_.close_to(depth);
    const unsigned bits = bits_of(nest_->kept, nest_->loops.size());
    for (std::string& total : totals) {
      if (bits != 0) scopes_.line(formatted("{}.combine<{}>();", total, bits));
      total += ".at[" + at + "]";
    }
    return totals;
  }

  // Stores the totals, or with none the writes' own values.
  void store(const Names& totals) {
    const unsigned alike = (stage_.team - 1) & ~bits_of(0, nest_->kept);
    if (alike != 0) scopes_.open(formatted("if (leads<{}>()) {{", alike));
    Names packs;
    for (const Write& write : nest_->writes) {
      packs.push_back(printer_.is_packed(write.target) ? printer_.new_name() : "");
      if (packs.back().empty()) continue;
      scopes_.line(formatted("Pack<{}, {}> {};", printer_.stored_type(write.target),
                             nest_->lanes.width, packs.back()));
    }
    const std::size_t depth = scopes_.depth();
    if (nest_->row < nest_->kept) open_elements();
    for (std::size_t i = 0; i < packs.size(); ++i) {
      const auto& [target, own, combine] = nest_->writes[i];
      std::string value = totals.empty() ? printer_.print(own) : totals[i];
      if (combine == Op::scatter_add) value = formatted("{} + ({})", printer_.print(target), value);
      const std::string place = packs[i].empty() ? printer_.element(target) : packs[i] + ".at[j]";
      scopes_.line(formatted("{} = {};", place, printer_.narrowed(target, value)));
    }
    scopes_.close_to(depth);
    for (std::size_t i = 0; i < packs.size(); ++i) {
      if (packs[i].empty()) continue;
      const Expr target = nest_->writes[i].target;
      scopes_.line(formatted("store<{}>({} + k, {});", printer_.alignment(target),
                             printer_.row_start(target), packs[i]));
    }
  }

  Terms& terms_;
  const Stage& stage_;
  const Nest* nest_ = nullptr;
  Scopes scopes_;
  SimtPrinter printer_;
};

}  // namespace

std::string emit_simt(Plan& plan) {
  std::string source = formatted(
      "#include <keyrow/fuse/simt.h>\n\nnamespace keyrow::fuse::kernel {{\n\nusing Launch = "
      "GpuLaunch<{}, {}>;\n\n",
      plan.buffers.size(), std::max<std::size_t>(plan.number_count, 1));
  for (std::size_t i = 0; i < plan.stages.size(); ++i) {
    source += KernelEmitter(plan, plan.stages[i]).run(i) + "\n\n";
  }
  return source + "}\n";
}

}  // namespace keyrow::fuse
