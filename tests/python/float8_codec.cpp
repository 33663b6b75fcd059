// Lets test_registers.py convert arrays through keyrow::reg.
#include <keyrow/reg.h>

using namespace keyrow::reg;

namespace {

template <class From, class To>
void convert(const From* from, To* to, std::size_t count) {
  const auto flat = make_layout(make_shape(count));
  each_register<float>(count, [&](std::size_t at, auto) {
    const auto lanes =
        make_tensor(from, flat).template load<reg_tensor<float>::lanes>(make_coord(at));
    make_tensor(to, flat).store(make_coord(at), cast<To>(lanes));
  });
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses): `type` is a type.
#define CODEC(name, type)                                                         \
  extern "C" void encode_##name(const float* from, type* to, std::size_t count) { \
    convert(from, to, count);                                                     \
  }                                                                               \
  extern "C" void decode_##name(const type* from, float* to, std::size_t count) { \
    convert(from, to, count);                                                     \
  }
// NOLINTEND(bugprone-macro-parentheses)

CODEC(float8_e4m3fn, fp8_e4m3fn_t)
CODEC(float8_e5m2, fp8_e5m2_t)
CODEC(float8_e8m0fnu, fp8_e8m0_t)
CODEC(bfloat16, bfloat16)
