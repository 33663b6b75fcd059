add_executable(fuse_test graph_test.cpp program_test.cpp)
target_compile_options(fuse_test PRIVATE -O0)
target_link_libraries(fuse_test PRIVATE keyrow::keyrow keyrow_GTest)

# Kernels are built by this machine's compiler, for this machine.
if(NOT CMAKE_CROSSCOMPILING)
  foreach(isa IN LISTS KEYROW_ISAS)
    add_isa_test(fuse ${isa} fuse_test)
  endforeach()
endif()
foreach(isa IN LISTS KEYROW_ISAS)
  add_test(NAME fuse_symbols_${isa} COMMAND "${CMAKE_COMMAND}" "-DNM=${CMAKE_NM}"
    "-DOBJECTS=$<TARGET_OBJECTS:keyrow_kernels_${isa}>;$<TARGET_OBJECTS:keyrow_fuse_${isa}>"
    -P "${CMAKE_CURRENT_SOURCE_DIR}/../symbols.cmake")
endforeach()
