add_library(keyrow_fuse OBJECT
  expression.cpp
  frame.cpp
  plan.cpp
  program.cpp
  cpu/executable.cpp
  cpu/loader.cpp
  emit/cpu.cpp
  emit/cpu_printer.cpp
  emit/lookahead.cpp
  emit/printer.cpp
  emit/scopes.cpp
  emit/simt.cpp
  emit/simt_printer.cpp
  graph/build_arithmetic.cpp
  graph/build_views.cpp
  graph/factored.cpp
  graph/gradient.cpp
  graph/graph.cpp
  graph/operations.cpp
  graph/over_rows.cpp
  graph/text.cpp
  graph/verify.cpp
  jit/cache.cpp
  jit/process.cpp
  passes/assign_lanes.cpp
  passes/classify_layouts.cpp
  passes/elements.cpp
  passes/fold_broadcasts.cpp
  passes/group_stages.cpp
  passes/keep_values.cpp
  passes/lower_nests.cpp
  passes/pipeline.cpp
  passes/plan_buffers.cpp
  passes/sort_scatters.cpp
  passes/split_reductions.cpp)
target_include_directories(keyrow_fuse PRIVATE $<TARGET_PROPERTY:keyrow,INCLUDE_DIRECTORIES>)
target_compile_definitions(keyrow_fuse PRIVATE $<TARGET_PROPERTY:keyrow,COMPILE_DEFINITIONS>)
# The compiler's own speed matters little.
target_compile_options(keyrow_fuse PRIVATE -ffp-contract=off $<$<CONFIG:Release>:-O1>)
target_link_libraries(keyrow_fuse PRIVATE keyrow_reg OpenMP::OpenMP_CXX)
keyrow_unity(keyrow_fuse)
target_sources(keyrow PRIVATE $<TARGET_OBJECTS:keyrow_fuse>)
target_link_libraries(keyrow PRIVATE ${CMAKE_DL_LIBS})

target_sources(keyrow_gpu_host PRIVATE cuda/executable.cpp)
if(KEYROW_CUDA)
  target_sources(keyrow_gpu_driver PRIVATE cuda/loader.cpp cuda/nvrtc.cpp)
endif()

# Where kernels find their headers. cmake/install.cmake adds the installed folder.
get_target_property(hwy_paths keyrow_hwy INTERFACE_INCLUDE_DIRECTORIES)
list(GET hwy_paths 0 hwy_path)
target_compile_definitions(keyrow PUBLIC
  "$<BUILD_INTERFACE:KEYROW_INCLUDE_PATH=\"${PROJECT_SOURCE_DIR}/include:${hwy_path}\">")

list(TRANSFORM KEYROW_ISAS REPLACE ".+" "EACH(\\0)" OUTPUT_VARIABLE each_isa)
list(JOIN each_isa "" each_isa)
target_compile_definitions(keyrow_fuse PRIVATE "KEYROW_EACH_ISA=${each_isa}")
foreach(isa IN LISTS KEYROW_ISAS)
  get_target_property(flags keyrow_isa_${isa} INTERFACE_COMPILE_OPTIONS)
  list(JOIN flags " " flags)
  add_library(keyrow_fuse_${isa} OBJECT cpu/target.cpp)
  target_include_directories(keyrow_fuse_${isa} PRIVATE ..)
  target_compile_definitions(keyrow_fuse_${isa} PRIVATE
    KEYROW_FUSE_TARGET=${isa}_target KEYROW_FUSE_FLAGS="${flags}")
  target_compile_options(keyrow_fuse_${isa} PRIVATE ${KEYROW_KERNEL_OPTIMIZATION} -fno-strict-aliasing)
  target_link_libraries(keyrow_fuse_${isa} PRIVATE keyrow_isa_${isa})
  target_sources(keyrow PRIVATE $<TARGET_OBJECTS:keyrow_fuse_${isa}>)
endforeach()
