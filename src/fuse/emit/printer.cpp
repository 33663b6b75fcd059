#include "fuse/emit/printer.h"

#include <bit>
#include <charconv>
#include <cmath>

namespace keyrow::fuse {
namespace {

// A longer expression gets a name.
constexpr std::size_t longest_inline = 36;

std::string literal(Expr e) {
  if (e->type == Dtype::float32) {
    const auto value = std::bit_cast<float>(static_cast<std::uint32_t>(e->number));
    if (!std::isfinite(value))
      return "from_bits(" + std::to_string(static_cast<std::uint32_t>(e->number)) + "U)";
    char digits[32];  // The shortest that read back as the same bits.
    const std::string text(digits, std::to_chars(digits, std::end(digits), value).ptr);
    return text + (text.find_first_of(".e") == std::string::npos ? ".0F" : "F");
  }
  if (e->type == Dtype::int32)
    return e->number == INT32_MIN ? "lowest<int32_t>" : std::to_string(e->number);
  return e->number == INT64_MIN ? "lowest<int64_t>" : std::to_string(e->number) + "L";
}

const char* infix(Op op) {
  switch (op) {
    case Op::add:
      return " + ";
    case Op::sub:
      return " - ";
    case Op::mul:
      return " * ";
    case Op::div:
      return " / ";
    case Op::bitwise_and:
      return " & ";
    case Op::bitwise_or:
      return " | ";
    case Op::bitwise_xor:
      return " ^ ";
    case Op::eq:
      return " == ";
    case Op::ne:
      return " != ";
    case Op::lt:
      return " < ";
    case Op::le:
      return " <= ";
    default:
      return nullptr;
  }
}

// Whether the text has no operator outside of parentheses.
bool is_atom(const std::string& text) {
  int depth = 0;
  for (const char c : text) {
    depth += c == '(' ? 1 : c == ')' ? -1 : 0;
    if (c == ' ' && depth == 0) return false;
  }
  return text[0] != '-';
}

}  // namespace

std::string cpp_type(Dtype dtype) {
  if (dtype == Dtype::boolean) return "uint8_t";
  if (dtype == Dtype::float16) return "half";
  if (dtype == Dtype::float32) return "float";
  return std::string(name(dtype)) + (is_float(dtype) ? "" : "_t");
}

std::string_view reducer(std::optional<Op> op) {
  if (op == Op::sum || op == Op::scatter_add) return "Sum";
  if (op == Op::prod) return "Prod";
  return op == Op::max || op == Op::first_max ? "Max" : "Min";
}

std::string Printer::print(Expr e) {
  if (const std::string* const name = scopes_.name_of(e)) return *name;
  if (e->kind == Kind::constant) return literal(e);
  if (e->kind == Kind::counter)
    return e->number == lane_loop ? "k" : "i" + std::to_string(e->number);
  if (e->kind == Kind::number || e->kind == Kind::bound) return argument(e);
  if (e->kind == Kind::after && is_scalar(e)) {
    print(e->operands[1]);
    return print(e->operands[0]);
  }
  std::string text = render(e);
  const bool cheap =
      e->kind == Kind::lane || (e->kind == Kind::operation && facts(e->op).cost <= 2);
  if (cheap && text.size() <= longest_inline) return text;
  return scopes_.declare(e, new_name(), text);
}

std::string Printer::variable(Expr e) {
  const std::string text = print(e);
  return e->kind == Kind::constant || scopes_.name_of(e) != nullptr
             ? text
             : scopes_.declare(e, new_name(), text);
}

std::string Printer::argument(Expr e) {
  const bool bound = e->kind == Kind::bound;
  const std::string number = std::to_string(bound ? e->number / 2 : e->number);
  const std::string field = !bound ? "numbers" : e->number % 2 == 0 ? "begin" : "end";
  return scopes_.declare(e, (bound ? field : "s") + number, "launch." + field + "[" + number + "]");
}

std::string Printer::render(Expr e) {
  const std::string number = std::to_string(e->number);
  switch (e->kind) {
    case Kind::load:
      return widened(e, element(e));
    case Kind::checked:
      return call("checked", e->operands) + ", " + number + ")";
    case Kind::wrapped:
      return call("wrapped", e->operands) + ", " + number + ")";
    case Kind::nonzero:
      return call("nonzero", e->operands) + ", " + number + ")";
    default:
      return operation(e);
  }
}

std::string Printer::operation(Expr e) {
  if (e->op == Op::neg) return "-" + operand(e->operands[0]);
  if (e->op == Op::cast) {
    return call("to<" + cpp_type(static_cast<Dtype>(e->number)) + ">", e->operands) + ")";
  }
  if (const char* const symbol = infix(e->op)) {
    std::string text = operand(e->operands[0]);
    text.append(symbol).append(operand(e->operands[1]));
    return is_comparison(e->op) ? "truth(" + text + ")" : text;
  }
  return call(name(e->op), e->operands) + ")";
}

// Up to the closing parenthesis.
std::string Printer::call(std::string_view function, const std::vector<Expr>& operands) {
  std::string text(function);
  for (std::size_t i = 0; i < operands.size(); ++i) {
    text.append(i == 0 ? "(" : ", ").append(print(operands[i]));
  }
  return text;
}

std::string Printer::operand(Expr e) {
  const std::string text = print(e);
  return is_atom(text) ? text : "(" + text + ")";
}

std::string Printer::buffer(std::int64_t number) {
  const Storage& storage = plan_.buffers[number];
  const std::string name = "b" + std::to_string(number);
  const std::string type =
      (storage.place == Place::input ? "const " : "") + cpp_type(storage.dtype);
  if (declared_.insert(number).second) {
    scopes_.outermost_line(storage.place == Place::registers
                               ? type + " " + name + ";"
                               : "auto* const " + name + " = static_cast<" + type +
                                     "*>(launch.buffers[" + std::to_string(number) + "]);");
  }
  return name;
}

// The part of a load's offset that changes with any of `loops`, or else the rest.
Expr Printer::offset(Expr load, Bits loops, bool changing) {
  const Storage& storage = plan_.buffers[load->number];
  Expr sum = terms_.constant(0);
  for (std::size_t j = 0; j < load->operands.size(); ++j) {
    const Expr at = load->operands[j];
    if (((at->loops & loops) != 0) != changing) continue;
    sum = terms_.apply(Op::add, {sum, terms_.apply(Op::mul, {at, storage.strides[j]})});
  }
  return sum;
}

std::string Printer::pointer(Expr load, Bits loops) {
  const std::string name = buffer(load->number);
  const Expr start = offset(load, loops, false);
  return start == terms_.constant(0) ? name : name + " + " + operand(start);
}

std::string Printer::row_start(Expr load) { return pointer(load, bit(row)); }

std::string Printer::element(Expr load) {
  if (plan_.buffers[load->number].place == Place::registers) return buffer(load->number);
  // Given one sum, GCC would keep a separate offset for each lane.
  const Bits loops = has(load->loops, lane_loop) ? bit(lane_loop) : ~Bits{0};
  const std::string start = pointer(load, loops);
  return (is_atom(start) ? start : "(" + start + ")") + "[" + print(offset(load, loops, true)) +
         "]";
}

std::string Printer::accumulation(const Write& write, const std::string& at) {
  const Expr value = write.value;
  if (reducer(write.combine) != "Sum" || value->op != Op::mul || !is_float(value->type)) {
    return ".add(" + at + ", " + print(value) + ");";
  }
  const std::string factor = print(value->operands[0]);
  return ".add_product(" + at + ", " + factor + ", " + print(value->operands[1]) + ");";
}

std::string Printer::narrowed(Expr target, const std::string& value) const {
  const Dtype dtype = plan_.buffers[target->number].dtype;
  return dtype == target->type ? value : "narrow<" + cpp_type(dtype) + ">(" + value + ")";
}

std::string Printer::widened(Expr load, const std::string& stored) const {
  return plan_.buffers[load->number].dtype == load->type ? stored : "widen(" + stored + ")";
}

}  // namespace keyrow::fuse
