// Chooses among the builds of kernels/ at run time.
#include <cstdlib>
#include <string_view>
#include <vector>

#include "cpu/kernels.h"
#include "keyrow/runtime.h"
#include "runtime/error.h"

namespace keyrow {
namespace cpu {

extern const Kernels sse4_kernels, avx2_kernels, avx512_kernels, neon_kernels;

namespace {

struct Target {
  std::string_view name;
  const Kernels* kernels;
  bool runs;
};

// Best first.
std::vector<Target> targets() {
#ifdef __x86_64__
  const bool sse4 = __builtin_cpu_supports("sse4.2") && __builtin_cpu_supports("popcnt");
  const bool avx2 = sse4 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("bmi2");
  [[maybe_unused]] const bool avx512 = avx2 && __builtin_cpu_supports("avx512bw") &&
                                       __builtin_cpu_supports("avx512dq") &&
                                       __builtin_cpu_supports("avx512vl");
#endif
  return {
#ifdef KEYROW_HAS_AVX512
      {"avx512", &avx512_kernels, avx512},
#endif
#ifdef KEYROW_HAS_AVX2
      {"avx2", &avx2_kernels, avx2},
#endif
#ifdef KEYROW_HAS_SSE4
      {"sse4", &sse4_kernels, sse4},
#endif
#ifdef KEYROW_HAS_NEON
      {"neon", &neon_kernels, true},
#endif
  };
}

Target choose() {
  const char* const setting = std::getenv("KEYROW_ISA");
  const std::string_view wanted = setting != nullptr ? setting : "";
  std::string choices;
  for (const Target& target : targets()) {
    if (!target.runs) continue;
    if (wanted.empty() || wanted == target.name) return target;
    choices.append(" ").append(target.name);
  }
  if (choices.empty()) fail<std::runtime_error>("keyrow needs a CPU with SSE4.2 or later");
  fail<std::runtime_error>("KEYROW_ISA is \"{}\", but this CPU runs only:{}", wanted, choices);
}

const Target& chosen() {
  static const Target target = choose();
  return target;
}

}  // namespace

const Kernels& kernels() { return *chosen().kernels; }

}  // namespace cpu

std::string_view instruction_set() { return cpu::chosen().name; }

// Zen 5 gains from the longer distance, and an Intel Xeon loses up to a fifth by it.
std::size_t lines_ahead() {
#ifdef __x86_64__
  if (__builtin_cpu_is("znver5")) return 192;
#endif
  return 96;
}

}  // namespace keyrow
