# Cross-compiles with conda-forge's GCC, which `make test-neon` installs, and runs the tests under qemu-user.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
cmake_path(SET conda NORMALIZE "${CMAKE_CURRENT_LIST_DIR}/../build/aarch64")
set(CMAKE_C_COMPILER "${conda}/bin/aarch64-conda-linux-gnu-gcc")
set(CMAKE_CXX_COMPILER "${conda}/bin/aarch64-conda-linux-gnu-g++")
find_program(QEMU qemu-aarch64 REQUIRED)
file(GLOB run_time "${conda}/lib/gcc/aarch64-conda-linux-gnu/*")
set(CMAKE_CROSSCOMPILING_EMULATOR "${QEMU}" -L "${conda}/aarch64-conda-linux-gnu/sysroot" -E "LD_LIBRARY_PATH=${run_time}")
# The host's GoogleTest is of no use here, so it is built from Debian's source of it.
set(CMAKE_DISABLE_FIND_PACKAGE_GTest ON)
set(FETCHCONTENT_SOURCE_DIR_GTEST /usr/src/googletest CACHE PATH "")
set(BUILD_GMOCK OFF CACHE BOOL "")
