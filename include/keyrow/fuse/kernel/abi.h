// What passes between the library and a generated kernel.
#pragma once

#include <cstdint>

namespace keyrow::fuse::kernel {

using Index = std::int64_t;

// One thread's part of a stage: the box [begin, end) of its outer loops.
struct Launch {
  void* const* buffers;
  const Index* numbers;  // The sizes, then the strides that the sizes do not imply.
  const Index* begin;
  const Index* end;
};

// The most elements of a row that are accumulated at once.
inline constexpr Index block = 1024;

// Functions of the library. Its maths is built ahead for each instruction set, because compiling
// one such function takes longer than all the rest of a kernel.
struct Host {
  using Function = void (*)();  // Of whole float registers, whose type depends on the set.

  void (*fail)(Index check, Index value, Index limit);  // Throws.
  float (*fmod)(float, float);
  Function exp, exp2, log, log2, log1p, tanh, erf, pow;
};

}  // namespace keyrow::fuse::kernel
