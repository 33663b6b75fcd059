# Sets KEYROW_CUDA, which by default is whether a working nvcc 12.8 or later is on PATH, and enables
# the language.
if(NOT DEFINED KEYROW_CUDA AND NOT CMAKE_CROSSCOMPILING)
  include(CheckLanguage)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    find_package(CUDAToolkit 12.8 QUIET)
  endif()
endif()
option(KEYROW_CUDA "Build the CUDA back end" ${CUDAToolkit_FOUND})
if(NOT KEYROW_CUDA)
  return()
endif()

find_package(CUDAToolkit 12.8 REQUIRED)
if(NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER "${CUDAToolkit_NVCC_EXECUTABLE}")
endif()
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  # This machine's GPUs, or with none an H100. Unlike `native`, a number brings PTX for newer GPUs.
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
    OUTPUT_VARIABLE found ERROR_QUIET)
  string(REGEX MATCHALL "[0-9]+\\.[0-9]\n" found "${found}")
  list(TRANSFORM found REPLACE "[.\n]" "")
  list(REMOVE_DUPLICATES found)
  if(NOT found)
    set(found 90)
  endif()
  set(CMAKE_CUDA_ARCHITECTURES "${found}" CACHE STRING "")
endif()
set(CMAKE_CUDA_STANDARD 20)  # The last that nvcc 13.0 knows.
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_RUNTIME_LIBRARY None)  # The target names it, for users who do not enable CUDA.
enable_language(CUDA)
# These name the run time of nvcc's older host compiler, which a link would take in place of GCC 16's.
set(CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES "")
set(CMAKE_CUDA_IMPLICIT_LINK_LIBRARIES "")
