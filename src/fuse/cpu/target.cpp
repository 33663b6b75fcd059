// Built once for each instruction set.
#include "fuse/cpu/target.h"

#include "keyrow/fuse/kernel/values.h"
#include "keyrow/reg/math.h"

namespace keyrow::fuse {
namespace {

using kernel::max_lanes;
using Whole = kernel::Packed<float, max_lanes>;
using Register = reg::core::basic_reg<float, max_lanes>;

template <Register (*Function)(const Register&)>
Whole unary(Whole x) {
  return kernel::pack(Function(reg::core::load<max_lanes>(reinterpret_cast<const float*>(&x))));
}

// exp(y log x) in float would lose up to 100 units in the last place.
Whole power(Whole x, Whole y) {
  for (int k = 0; k < max_lanes; ++k) x[k] = __builtin_powf(x[k], y[k]);
  return x;
}

kernel::Host host() {
  using namespace reg::core;
  const auto erased = [](auto* function) {
    return reinterpret_cast<kernel::Host::Function>(function);
  };
  return {
      .exp = erased(unary<exp<Register>>),
      .exp2 = erased(unary<exp2<Register>>),
      .log = erased(unary<log<Register>>),
      .log2 = erased(unary<log2<Register>>),
      .log1p = erased(unary<log1p<Register>>),
      .tanh = erased(unary<tanh<Register>>),
      .erf = erased(unary<erf<Register>>),
      .pow = erased(power),
  };
}

}  // namespace

// The build names this object after the instruction set.
extern const Target KEYROW_FUSE_TARGET;
const Target KEYROW_FUSE_TARGET = {KEYROW_FUSE_FLAGS, host};

}  // namespace keyrow::fuse
