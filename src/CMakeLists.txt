keyrow_dependency(hwy 1.3 hwy::hwy HEADERS . CONDA libhwy=1.4.0
  URL https://github.com/google/highway/archive/refs/tags/1.4.0.tar.gz
  SHA256 e72241ac9524bb653ae52ced768b508045d4438726a303f10181a38f764a453c)
keyrow_dependency(xxhash 0.8 xxhash.h HEADERS . CONDA xxhash=0.8.3
  URL https://github.com/Cyan4973/xxHash/archive/v0.8.3.tar.gz
  SHA256 aae608dfe8213dfd05d909a57718ef82f30722c392344583d3f39050c7f29a80)
keyrow_dependency(nlohmann_json 3.11 nlohmann_json::nlohmann_json HEADERS include CONDA nlohmann_json=3.12.0
  URL https://github.com/nlohmann/json/archive/v3.12.0.tar.gz
  SHA256 4b92eb0c06d10683f7447ce9406cb97cd4b453be18d7279320f7b2f025c10187)
find_package(OpenMP REQUIRED COMPONENTS CXX)

add_library(keyrow_reg INTERFACE)
add_library(keyrow::reg ALIAS keyrow_reg)
file(GLOB_RECURSE headers CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/include/*.h")
target_sources(keyrow_reg INTERFACE FILE_SET HEADERS BASE_DIRS "${PROJECT_SOURCE_DIR}/include" FILES ${headers})
target_compile_features(keyrow_reg INTERFACE cxx_std_20)
target_link_libraries(keyrow_reg INTERFACE $<BUILD_INTERFACE:keyrow_hwy>)

add_library(keyrow STATIC
  columns/bags.cpp
  columns/ids.cpp
  cpu/dispatch.cpp
  cpu/grouping.cpp
  cpu/index.cpp
  cpu/probing.cpp
  cpu/queue.cpp
  cpu/rows.cpp
  cpu/selecting.cpp
  cpu/victims.cpp
  files/ascend.cpp
  files/file.cpp
  files/header.cpp
  files/layout.cpp
  files/load.cpp
  files/open.cpp
  files/perfect_hash.cpp
  files/publish.cpp
  files/save.cpp
  files/share.cpp
  files/writer.cpp
  pipeline/arena.cpp
  pipeline/backward.cpp
  pipeline/compaction.cpp
  pipeline/edit.cpp
  pipeline/evict.cpp
  pipeline/fetch.cpp
  pipeline/forward.cpp
  pipeline/queue.cpp
  pipeline/read.cpp
  pipeline/records.cpp
  pipeline/replica.cpp
  pipeline/resolve.cpp
  pipeline/slot_map.cpp
  pipeline/snapshot.cpp
  pipeline/store.cpp
  pipeline/transfer.cpp
  pipeline/update.cpp
  rows/pinned.cpp
  rows/row_log.cpp
  rows/scratch_file.cpp
  rows/spill.cpp
  runtime/buffer.cpp
  runtime/digest.cpp
  runtime/error.cpp
  runtime/pages.cpp
  runtime/parallel.cpp
  runtime/rw_lock.cpp
  table/checks.cpp
  table/contents.cpp
  table/exchange.cpp
  table/factored.cpp
  table/gradient.cpp
  table/group.cpp
  table/passes.cpp
  table/serving.cpp
  table/settings.cpp
  table/steps.cpp
  table/stored_state.cpp
  table/table.cpp)
add_library(keyrow::keyrow ALIAS keyrow)
keyrow_precompile(keyrow)
if(KEYROW_SANITIZE)  # Those builds are seldom incremental.
  keyrow_unity_folders(keyrow files pipeline rows table)
endif()
target_include_directories(keyrow PRIVATE .)
target_compile_features(keyrow PUBLIC cxx_std_23)
target_link_libraries(keyrow PUBLIC keyrow_reg PRIVATE OpenMP::OpenMP_CXX
  $<BUILD_INTERFACE:keyrow_xxhash> $<BUILD_INTERFACE:keyrow_nlohmann_json>)

# The archive, so that a wheel needs no other shared library.
find_library(KEYROW_URING_LIBRARY liburing.a)
if(KEYROW_URING_LIBRARY AND NOT CMAKE_CROSSCOMPILING)
  target_link_libraries(keyrow PRIVATE "${KEYROW_URING_LIBRARY}")
  target_compile_definitions(keyrow PRIVATE KEYROW_URING)
else()
  message(STATUS "keyrow: without liburing, spilled tables use plain reads and writes")
endif()

target_compile_options(keyrow PRIVATE -ffp-contract=off ${KEYROW_WRITE_PREFETCH})
# JSON and messages are slow to compile, and on no fast path.
set_source_files_properties(files/header.cpp runtime/error.cpp PROPERTIES
  COMPILE_OPTIONS $<$<CONFIG:Release>:-O1> SKIP_PRECOMPILE_HEADERS ON)

foreach(isa IN LISTS KEYROW_ISAS)
  string(TOUPPER KEYROW_HAS_${isa} built)
  set_property(SOURCE cpu/dispatch.cpp APPEND PROPERTY COMPILE_DEFINITIONS ${built})
  add_library(keyrow_isa_${isa} INTERFACE)
  target_compile_options(keyrow_isa_${isa} INTERFACE -march=${KEYROW_MARCH_${isa}} -ffp-contract=off)
  target_link_libraries(keyrow_isa_${isa} INTERFACE keyrow::reg)

  add_library(keyrow_kernels_${isa} OBJECT
    cpu/kernels/encode.cpp
    cpu/kernels/probe.cpp
    cpu/kernels/reduce.cpp
    cpu/kernels/rows.cpp
    cpu/kernels/sort.cpp
    cpu/kernels/target.cpp
    cpu/kernels/update.cpp)
  target_include_directories(keyrow_kernels_${isa} PRIVATE .)
  target_compile_definitions(keyrow_kernels_${isa} PRIVATE KEYROW_KERNELS=${isa}_kernels)
  target_compile_options(keyrow_kernels_${isa} PRIVATE ${KEYROW_KERNEL_OPTIMIZATION} ${KEYROW_WRITE_PREFETCH})
  target_link_libraries(keyrow_kernels_${isa} PRIVATE keyrow_isa_${isa})
  target_sources(keyrow PRIVATE $<TARGET_OBJECTS:keyrow_kernels_${isa}>)
endforeach()

# keyrow for a host whose C++ run time may be older. libgcc's conversions of 16-bit floats are linked in
# too. Its unwinder stays shared, because glibc unwinds a thread that exits with that one.
add_library(keyrow_portable INTERFACE)
target_link_options(keyrow_portable INTERFACE -static-libstdc++)
target_link_libraries(keyrow_portable INTERFACE keyrow gcc)

add_subdirectory(runtime/cuda)
add_subdirectory(cuda)
add_subdirectory(fuse)
