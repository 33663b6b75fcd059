// Marks the functions that both the CPU's and the GPU's kernels inline.
#pragma once

#include <cstdint>
#include <variant>

#ifdef __CUDACC__
#define KEYROW_SHARED __device__ __forceinline__
#define KEYROW_UNROLLED _Pragma("unroll")
#else
#define KEYROW_SHARED __attribute__((always_inline)) inline
#define KEYROW_UNROLLED _Pragma("GCC unroll 8")
#endif

namespace keyrow {

// Several threads may raise one flag at once, and one of their values stays.
KEYROW_SHARED void raise_flag(std::uint32_t& flag, std::uint32_t value = 1) {
#ifdef __CUDACC__
  flag = value;
#else
  __atomic_store_n(&flag, value, __ATOMIC_RELAXED);
#endif
}

// Reads a word that other threads may raise meanwhile.
KEYROW_SHARED std::uint32_t read_shared(const std::uint32_t& word) {
#ifdef __CUDACC__
  return word;
#else
  return __atomic_load_n(&word, __ATOMIC_RELAXED);
#endif
}

// Several threads may add to one sum at once. Returns what it was.
KEYROW_SHARED std::uint64_t add_shared(std::uint64_t& sum, std::uint64_t value) {
#ifdef __CUDACC__
  return atomicAdd(reinterpret_cast<unsigned long long*>(&sum), value);
#else
  return __atomic_fetch_add(&sum, value, __ATOMIC_RELAXED);
#endif
}

// std::visit may call through a table of the host's functions.
template <class... Kinds, class F>
KEYROW_SHARED void with_kind(const std::variant<Kinds...>& job, const F& work) {
  const auto if_held = [&](const auto* held) {
    if (held != nullptr) work(*held);
  };
  (if_held(std::get_if<Kinds>(&job)), ...);
}

}  // namespace keyrow
