#include "fuse/graph/operations.h"

#include <iterator>

namespace keyrow::fuse {
namespace {

using enum Takes;

// clang-format off
constexpr OpFacts op_facts[] = {
    {"input"}, {"constant"}, {"iota"}, {"size"}, {"view"}, {"gather"}, {"scatter_add"}, {"spread"},
    {"sum"}, {"prod"}, {"max"}, {"min"}, {"first_max"}, {"first_min"},
    {"cast", 1}, {"detach", 1, all, 0}, {"neg", 1, numbers}, {"abs", 1, numbers},
    {"floor", 1, floats}, {"relu", 1, floats}, {"sqrt", 1, floats, 6},
    {"exp", 1, floats, 16}, {"exp2", 1, floats, 16}, {"log", 1, floats, 24},
    {"log2", 1, floats, 24}, {"log1p", 1, floats, 32}, {"tanh", 1, floats, 32},
    {"erf", 1, floats, 32}, {"sigmoid", 1, floats, 20},
    {"add", 2}, {"sub", 2, numbers}, {"mul", 2}, {"div", 2, floats, 4}, {"pow", 2, floats, 200},
    {"copysign", 2, floats}, {"maximum", 2, all, 2}, {"minimum", 2, all, 2},
    {"remainder", 2, numbers, 4}, {"fmod", 2, numbers, 4},
    {"floor_divide", 2, integers, 4}, {"trunc_divide", 2, integers, 4},
    {"shift_left", 2, integers}, {"shift_right", 2, integers},
    {"bitwise_and", 2, bits}, {"bitwise_or", 2, bits}, {"bitwise_xor", 2, bits},
    {"eq", 2}, {"ne", 2}, {"lt", 2}, {"le", 2}, {"where", 3},
};
// clang-format on
static_assert(std::size(op_facts) == static_cast<std::size_t>(Op::where) + 1);

struct DtypeFacts {
  std::string_view name;
  std::size_t size;
};

constexpr DtypeFacts dtype_facts[] = {
    {"bool", 1},   {"uint8", 1}, {"int8", 1},    {"int16", 2},    {"int32", 4},
    {"uint32", 4}, {"int64", 8}, {"float16", 2}, {"bfloat16", 2}, {"float32", 4},
};

template <class Enum, class Facts, std::size_t N>
Enum named(const Facts (&table)[N], std::string_view name, const char* what) {
  for (std::size_t i = 0; i < N; ++i) {
    if (table[i].name == name) return static_cast<Enum>(i);
  }
  fail("the fuser has no {} \"{}\"", what, name);
}

}  // namespace

const OpFacts& facts(Op op) { return op_facts[static_cast<std::size_t>(op)]; }
std::string_view name(Op op) { return facts(op).name; }
std::string_view name(Dtype dtype) { return dtype_facts[static_cast<std::size_t>(dtype)].name; }
std::size_t size_of(Dtype dtype) { return dtype_facts[static_cast<std::size_t>(dtype)].size; }
Op op_named(std::string_view name) { return named<Op>(op_facts, name, "operation"); }
Dtype dtype_named(std::string_view name) { return named<Dtype>(dtype_facts, name, "dtype"); }

}  // namespace keyrow::fuse
