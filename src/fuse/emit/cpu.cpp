#include "fuse/emit/cpu.h"

#include <algorithm>
#include <ranges>

#include "fuse/emit/cpu_printer.h"
#include "fuse/emit/lookahead.h"

namespace keyrow::fuse {
namespace {

// Unrolling more than this gains little, and takes the compiler long.
constexpr Dim longest_unrolled_row = 128;
constexpr double most_unrolled_cost = 1200;

// A core drops some of the prefetches of a longer row if they come all at once.
constexpr Dim longest_burst = 64;

// So many accumulators leave some of AVX2's registers for the rest.
constexpr Dim widest_part = 96;

// A sum of rows that are too long for the registers takes a part of their columns at a time. With
// its accumulators in memory it would be a third slower. Returns 0 for any other nest.
Dim part_width(const Nest& nest) {
  if (nest.row >= nest.kept || nest.kept == nest.loops.size() || nest.scatters()) return 0;
  const Loop& row = nest.loops[nest.row];
  if (is_long(row) || row.size <= longest_unrolled_row) return 0;
  const Dim parts = (row.size + widest_part - 1) / widest_part;
  const Dim width = (row.size + (8 * parts) - 1) / (8 * parts) * 8;
  return nest.cost * static_cast<double>(width) <= most_unrolled_cost ? width : 0;
}

class StageEmitter {
 public:
  StageEmitter(Plan& plan, const Stage& stage)
      : plan_(plan), terms_(plan.terms), stage_(stage), printer_(plan, scopes_) {}

  std::string run(std::size_t number) {
    scopes_.open("extern \"C\" void stage" + std::to_string(number) + "(const Launch& launch) {");
    nest_ = stage_.nests.data();
    if (owns_lanes())
      scopes_.line("Additions<" + printer_.stored_type(nest_->writes[0].target) + "> additions;");
    open_loops(0, stage_.shared);
    clear_tiles(number);
    const std::size_t depth = scopes_.depth();
    for (const Nest& nest : stage_.nests) {
      nest_ = &nest;
      printer_.row = nest.row;
      part_ = part_width(nest);
      if (nest.kept < nest.loops.size()) {
        reduce();
      } else {
        map();
      }
      scopes_.close_to(depth);
    }
    scopes_.close_to(1);
    if (owns_lanes()) scopes_.line("additions.flush();");
    return scopes_.take();
  }

 private:
  struct Range {
    std::string begin, end;
  };

  void clear_tiles(std::size_t stage) {
    for (const auto& [number, buffer] : std::views::enumerate(plan_.buffers)) {
      if (buffer.place != Place::tile || !buffer.zeroed || buffer.first_stage != stage) continue;
      scopes_.line(
          formatted("clear({}, {});", printer_.buffer(number), printer_.print(buffer.elements)));
    }
  }

  Range range(std::size_t i) {
    const Loop& loop = nest_->loops[i];
    const auto number = static_cast<std::int64_t>(i);
    if (i < stage_.shared) {
      return {printer_.print(terms_.begin(number)), printer_.print(terms_.end(number))};
    }
    if (loop.begin != nullptr) return {printer_.variable(loop.begin), printer_.variable(loop.end)};
    return {"0", printer_.print(terms_.size(loop.size))};
  }

  // All but the row's, which is always innermost.
  void open_loops(std::size_t first, std::size_t last) {
    for (std::size_t i = first; i < last; ++i) {
      if (i == nest_->row) continue;
      const auto [begin, end] = range(i);
      scopes_.open(formatted("for (Index i{} = {}; i{} < {}; ++i{}) {{", i, begin, i, end, i),
                   bit(i));
    }
  }

  [[nodiscard]] bool has_long_row() const {
    return nest_->has_row() && is_long(nest_->loops[nest_->row]);
  }

  [[nodiscard]] Dim row_size() const {
    if (part_ != 0) return part_;
    return !nest_->has_row() ? 1 : has_long_row() ? kernel::block : nest_->loops[nest_->row].size;
  }

  [[nodiscard]] bool unrolls() const {
    return row_size() <= longest_unrolled_row &&
           nest_->cost * static_cast<double>(row_size()) <= most_unrolled_cost;
  }

  void open_strips(const std::optional<Range>& block = {}) {
    if (!nest_->has_row()) return;
    const bool cheap = nest_->cost * longest_unrolled_row <= most_unrolled_cost;
    const char* const how = unrolls() ? "unrolled" : cheap ? "in_fours" : "rolled";
    std::string head = formatted("each_strip<{}, {}>(", row_size(), how);
    if (has_long_row()) {
      const auto [begin, end] = block ? *block : range(nest_->row);
      head = "each_strip(" + begin + ", " + end + ", ";
    }
    scopes_.open(head + "[&](auto at) KEYROW_LAMBDA {", bit(nest_->row),
                 part_ != 0 ? "}, first);" : "});");
    for (const std::string& row : std::exchange(later_rows_, {}))
      scopes_.line("prefetch(" + row + ", at);");
  }

  // The rows that all turns of the loop around the row's share, such as the query of dot products.
  // The compiler would load them again in each turn, as it cannot tell that no store changes them.
  [[nodiscard]] std::vector<Expr> shared_rows() const {
    std::vector<Expr> rows;
    if (!nest_->has_row() || nest_->row < std::max(nest_->kept, 1UZ) || !unrolls()) return rows;
    const auto turns = [&](Expr e) { return has(e->loops, nest_->row - 1); };
    for (const Expr user : nest_->touched() | std::views::filter(turns)) {
      for (const Expr e : user->operands) {
        const bool shared = printer_.is_register(e) && is_float(e->type) && !turns(e);
        if (shared && !std::ranges::contains(rows, e)) rows.push_back(e);
      }
    }
    rows.resize(std::min<std::size_t>(rows.size(), longest_unrolled_row / row_size()));
    return rows;
  }

  // Returns the name of the row, which is declared outside of the loops that it does not change
  // with.
  std::string hold(Expr row) {
    const std::string name = printer_.new_name();
    scopes_.open(
        formatted("const auto {} = hold<{}>([&](auto at) KEYROW_LAMBDA {{", name, row_size()),
        bit(nest_->row), "});");
    scopes_.line("return " + printer_.print(row) + ";");
    scopes_.hoist(row->loops & ~bit(nest_->row), scopes_.take());
    return name;
  }

  void prefetch() {
    const Dim row = part_ != 0 || !nest_->has_row() ? part_ : nest_->loops[nest_->row].size;
    for (const auto& [load, worth] : look_ahead(plan_, stage_, *nest_, row_size(), fetched_)) {
      const std::string size = printer_.print(terms_.size(row));
      if (part_ == 0 && !has_long_row() && !stage_.owned_axis && row > longest_burst) {
        later_rows_.push_back(printer_.row_start(load));
        scopes_.line(formatted("__builtin_prefetch({} + {});", later_rows_.back(), row - 1));
        continue;
      }
      scopes_.open_branch(printer_.variable(worth));
      scopes_.line("prefetch(" + printer_.row_start(load) + (part_ != 0 ? " + first, " : ", ") +
                   size + ");");
      scopes_.close();
    }
  }

  // Whether threads divide a scatter by an index that changes along the row.
  [[nodiscard]] bool owns_lanes() const {
    return stage_.owned_axis &&
           has(nest_->writes[0].target->operands[*stage_.owned_axis]->loops, nest_->row);
  }

  // Whether the target is in this thread's part.
  std::string is_owned(Expr target) {
    return formatted("within({}, {}, {})",
                     printer_.print(target->operands[stage_.owned_axis.value()]),
                     printer_.print(terms_.begin(0)), printer_.print(terms_.end(0)));
  }

  // The loops of a scatter, of which the innermost visits only the rows that this thread owns.
  void open_owned_loops() {
    const std::size_t last = nest_->row - 1;
    open_loops(0, last);
    const std::string head = "[&](Index i" + std::to_string(last) + ") KEYROW_LAMBDA {";
    scopes_.open("const auto owned = " + head, bit(last), "};");
    prefetch();
    scopes_.line("return " + is_owned(nest_->writes[0].target) + ";");
    scopes_.close();
    scopes_.open("each_where(" + range(last).end + ", owned, " + head, bit(last), "});");
  }

  void map() {
    if (stage_.owned_axis && !owns_lanes()) {
      open_owned_loops();
    } else {
      open_loops(stage_.shared, nest_->kept);
      prefetch();
    }
    open_strips();
    for (const Write& write : nest_->writes) {
      if (write.value->type != Dtype::int64 || !printer_.is_register(write.value)) {
        store(write, printer_.print(write.value));
        continue;
      }
      const Expr value = printer_.in_lanes(write.value);
      const Expr target = printer_.in_lanes(write.target);
      printer_.open_lanes("each_lane");
      assign(write, target, printer_.print(value));
      scopes_.close();
    }
  }

  void reduce() {
    open_loops(stage_.shared, nest_->kept);
    const bool across_rows = nest_->row < nest_->kept;
    std::optional<Range> block;
    if (across_rows && has_long_row()) {
      const auto [begin, end] = range(nest_->row);
      scopes_.open("for (Index first = " + begin + "; first < " + end + "; first += block) {");
      scopes_.line("const Index last = minimum(first + block, " + end + ");");
      block = {"first", "last"};
    } else if (part_ != 0) {  // The last part steps back to stay whole.
      const Dim size = nest_->loops[nest_->row].size;
      scopes_.open(formatted("for (Index next = 0; next < {}; next += {}) {{", size, part_));
      scopes_.line(formatted("const Index first = minimum(next, {}L);", size - part_));
    }
    std::vector<std::string> totals;
    for (const Write& write : nest_->writes) {
      totals.push_back(printer_.new_name());
      scopes_.line(std::string(across_rows ? "Row<" : "Total<").append(reducer(write.combine)) +
                   ", " + cpp_type(write.value->type) + ", " + std::to_string(row_size()) + "> " +
                   totals.back() + (block ? "(last - first);" : ";"));
    }

    const std::size_t depth = scopes_.depth();
    open_loops(nest_->kept, nest_->loops.size());
    prefetch();
    std::vector<std::pair<Expr, std::string>> held;
    for (const Expr row : shared_rows()) held.emplace_back(row, hold(row));
    open_strips(block);
    for (const auto& [row, name] : held) scopes_.declare(row, printer_.new_name(), name + "[at]");
    for (std::size_t i = 0; i < totals.size(); ++i) {
      scopes_.line(totals[i] + accumulation(nest_->writes[i]));
    }
    scopes_.close_to(depth);

    if (across_rows) open_strips(block);
    for (std::size_t i = 0; i < totals.size(); ++i) {
      store(nest_->writes[i], totals[i] + (across_rows ? "[at]" : ".result()"));
    }
  }

  std::string accumulation(const Write& write) {
    if (!nest_->has_row()) return ".add(" + printer_.print(write.value) + ");";
    return printer_.accumulation(write, "at");
  }

  void store(const Write& write, const std::string& value) {
    const bool in_strip = nest_->row < nest_->kept;
    if (!in_strip) return assign(write, write.target, value);
    if (is_contiguous(plan_, write.target, nest_->row) && write.value->type != Dtype::int64) {
      const std::string function = write.combine == Op::scatter_add ? "add_to(" : "store(";
      return scopes_.line(function + printer_.row_start(write.target) + ", at, " + value + ");");
    }
    const std::string name = printer_.new_name();
    scopes_.line("const auto " + name + " = " + value + ";");
    const Expr target = printer_.in_lanes(write.target);
    printer_.open_lanes("each_lane");
    assign(write, target, "lane(" + name + ", at, k)");
    scopes_.close();
  }

  void assign(const Write& write, Expr target, const std::string& value) {
    if (owns_lanes()) {
      return scopes_.line(formatted("additions.add({}, {}, {});", is_owned(target),
                                    printer_.element(target), printer_.narrowed(target, value)));
    }
    scopes_.line(printer_.element(target) + (write.combine == Op::scatter_add ? " += " : " = ") +
                 printer_.narrowed(target, value) + ";");
  }

  Plan& plan_;
  Terms& terms_;
  const Stage& stage_;
  const Nest* nest_ = nullptr;
  Dim part_ = 0;
  Fetched fetched_;
  std::vector<std::string> later_rows_;  // For the next loop along a row to prefetch.
  Scopes scopes_;
  CpuPrinter printer_;
};

}  // namespace

std::string emit_cpu(Plan& plan) {
  std::string source =
      "#include <keyrow/fuse/kernel.h>\n\nkeyrow::fuse::kernel::Host keyrow_host;\n\n";
  source += "namespace keyrow::fuse::kernel {\n\n";
  for (std::size_t i = 0; i < plan.stages.size(); ++i) {
    source += StageEmitter(plan, plan.stages[i]).run(i) + "\n\n";
  }
  return source + "}\n";
}

}  // namespace keyrow::fuse
