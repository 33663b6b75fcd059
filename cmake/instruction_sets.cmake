# Sets KEYROW_ISAS, the instruction sets that get kernels, and KEYROW_RUNNABLE_ISAS, those of them
# that this machine runs. KEYROW_MARCH_<name> is the -march of each.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64")
  set(KEYROW_ISAS sse4 avx2 avx512)
  set(KEYROW_MARCH_sse4 x86-64-v2)
  set(KEYROW_MARCH_avx2 x86-64-v3)
  set(KEYROW_MARCH_avx512 x86-64-v4)
  set(KEYROW_WRITE_PREFETCH -mprfchw)  # The few CPUs that lack it treat it as a no-op.
  file(STRINGS /proc/cpuinfo cpu_flags REGEX "^flags" LIMIT_COUNT 1)
  string(REGEX MATCHALL "sse4|avx2|avx512" KEYROW_RUNNABLE_ISAS "${cpu_flags}")
  list(REMOVE_DUPLICATES KEYROW_RUNNABLE_ISAS)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64")
  set(KEYROW_ISAS neon)
  set(KEYROW_MARCH_neon armv8-a)
  set(KEYROW_RUNNABLE_ISAS neon)
else()
  message(FATAL_ERROR "keyrow builds for x86-64 and AArch64, not ${CMAKE_SYSTEM_PROCESSOR}.")
endif()

# Kernels are optimized in each build type: src/cpu/kernels/target.h says why they must be
# inlined. With sanitizers they are slow to compile, so only the best set is built. UBSan's checks of
# pointers would keep each register in memory, and take minutes a file.
set(KEYROW_KERNEL_OPTIMIZATION -O2)
if(KEYROW_SANITIZE)
  list(GET KEYROW_RUNNABLE_ISAS -1 KEYROW_ISAS)
  set(KEYROW_RUNNABLE_ISAS ${KEYROW_ISAS})
  set(KEYROW_KERNEL_OPTIMIZATION -O1 -fno-sanitize=alignment,null,object-size,pointer-overflow,vptr)
endif()
