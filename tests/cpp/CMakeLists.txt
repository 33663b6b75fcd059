set(INSTALL_GTEST OFF)
keyrow_dependency(GTest 1.12 GTest::gtest_main
  URL https://github.com/google/googletest/archive/refs/tags/v1.18.0.tar.gz
  SHA256 6e3191c1455468b3fc35a417fb565c1c5071aee1b7e7f85e30cf48a98d37d8b5)

find_package(OpenMP REQUIRED COMPONENTS CXX)
add_executable(table_test ascend_test.cpp
  concurrency_test.cpp errors_test.cpp eviction_test.cpp index_test.cpp model_test.cpp plan_test.cpp)
target_include_directories(table_test PRIVATE "${PROJECT_SOURCE_DIR}/src" "${PROJECT_SOURCE_DIR}/bench")
target_link_libraries(table_test PRIVATE keyrow::keyrow keyrow_GTest OpenMP::OpenMP_CXX)

add_executable(table_example "${PROJECT_SOURCE_DIR}/examples/table.cpp")
target_link_libraries(table_example PRIVATE keyrow::keyrow)
add_test(NAME example COMMAND table_example)

# Runs a test on one instruction set, or reports it skipped on a CPU without that set.
add_executable(with_isa with_isa.cpp)
target_link_libraries(with_isa PRIVATE keyrow::keyrow)
add_dependencies(keyrow_tests table_example with_isa)

function(add_isa_test name isa program)
  add_dependencies(keyrow_tests ${program})
  add_test(NAME ${name}_${isa} COMMAND with_isa ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:${program}>)
  set_tests_properties(${name}_${isa} PROPERTIES ENVIRONMENT KEYROW_ISA=${isa} SKIP_RETURN_CODE 77 TIMEOUT 600)
endfunction()

foreach(isa IN LISTS KEYROW_ISAS)
  add_isa_test(table ${isa} table_test)

  add_executable(reg_test_${isa}
    reg/cast_test.cpp reg/compare_test.cpp reg/float_test.cpp reg/integer_test.cpp
    reg/mask_test.cpp reg/model.cpp reg/move_test.cpp reg/tensor_test.cpp)
  target_compile_definitions(reg_test_${isa} PRIVATE KEYROW_TEST_DATA="${PROJECT_SOURCE_DIR}/tests/data")
  target_compile_options(reg_test_${isa} PRIVATE -O0)  # Each operation on each type is much to compile.
  target_link_libraries(reg_test_${isa} PRIVATE keyrow_isa_${isa} keyrow_GTest)
  add_isa_test(reg ${isa} reg_test_${isa})

  foreach(example fill select deinterleave fused)
    add_executable(${example}_${isa} "${PROJECT_SOURCE_DIR}/examples/registers/${example}.cpp")
    target_link_libraries(${example}_${isa} PRIVATE keyrow_isa_${isa})
    add_isa_test(example_${example} ${isa} ${example}_${isa})
  endforeach()

  add_test(NAME symbols_${isa} COMMAND "${CMAKE_COMMAND}" "-DNM=${CMAKE_NM}"
    "-DOBJECTS=$<TARGET_OBJECTS:keyrow_kernels_${isa}>" -P "${CMAKE_CURRENT_SOURCE_DIR}/symbols.cmake")
endforeach()

add_library(float8_codec OBJECT EXCLUDE_FROM_ALL ../python/float8_codec.cpp)  # For clang-tidy.
target_link_libraries(float8_codec PRIVATE keyrow::reg)

if(NOT CMAKE_CROSSCOMPILING)
  set(prefix "${CMAKE_CURRENT_BINARY_DIR}/prefix")
  add_test(NAME install COMMAND "${CMAKE_COMMAND}" --install "${PROJECT_BINARY_DIR}" --prefix "${prefix}")
  add_test(NAME package COMMAND "${CMAKE_CTEST_COMMAND}"
    --build-and-test "${PROJECT_SOURCE_DIR}/tests/package" "${CMAKE_CURRENT_BINARY_DIR}/package"
    --build-generator "${CMAKE_GENERATOR}" --build-options "-DCMAKE_PREFIX_PATH=${prefix}")
  set_tests_properties(install PROPERTIES FIXTURES_SETUP installed)
  set_tests_properties(package PROPERTIES FIXTURES_REQUIRED installed)
endif()

add_subdirectory(fuse)
add_subdirectory(cuda)
