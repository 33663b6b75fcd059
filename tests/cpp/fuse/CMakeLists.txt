add_executable(fuse_test graph_test.cpp program_test.cpp)
target_compile_options(fuse_test PRIVATE -O0)
target_link_libraries(fuse_test PRIVATE keyrow::keyrow keyrow_GTest)
keyrow_unity(fuse_test)

# Kernels are built by this machine's compiler, for this machine.
if(NOT CMAKE_CROSSCOMPILING)
  foreach(isa IN LISTS KEYROW_RUNNABLE_ISAS)
    add_isa_test(fuse ${isa} fuse_test)
  endforeach()

  add_executable(fuse_simt_test simt_test.cpp $<$<BOOL:${KEYROW_CUDA}>:ptx_test.cpp>)
  target_compile_options(fuse_simt_test PRIVATE -O0)
  target_link_libraries(fuse_simt_test PRIVATE keyrow_simt keyrow_GTest)
  keyrow_unity(fuse_simt_test)
  set_target_properties(fuse_simt_test PROPERTIES ENABLE_EXPORTS ON)  # Kernels call the scheduler.
  add_dependencies(keyrow_tests fuse_simt_test)
  add_test(NAME fuse_simt COMMAND fuse_simt_test)
endif()
