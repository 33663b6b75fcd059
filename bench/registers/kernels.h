// The same kernels on keyrow::reg and straight on Highway, in two styles of loop.
#pragma once

#include <cstddef>

namespace bench {

// select: c = the larger of a and b. deinterleave: a's 2 count values go to b and c.
// adamw: a, b, c and d are the value, m, v and the gradient.
struct Arrays {
  float* a;
  float* b;
  float* c;
  float* d;
};

using Kernel = void (*)(Arrays, std::size_t count);

struct Kernels {
  Kernel select;
  Kernel deinterleave;
  Kernel adamw;
};

// "Split" runs whole registers and then a tail. "Masked" has one loop that masks each register.
extern const Kernels pointer_split, tensor_split, tensor_masked, highway_split, highway_masked;

}  // namespace bench
