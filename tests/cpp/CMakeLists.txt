set(INSTALL_GTEST OFF)
keyrow_dependency(GTest 1.12 GTest::gtest_main
  URL https://github.com/google/googletest/archive/refs/tags/v1.18.0.tar.gz
  SHA256 6e3191c1455468b3fc35a417fb565c1c5071aee1b7e7f85e30cf48a98d37d8b5)
add_custom_target(keyrow_tests)

add_executable(table_test
  concurrency_test.cpp errors_test.cpp index_test.cpp model_test.cpp plan_test.cpp)
target_include_directories(table_test PRIVATE "${PROJECT_SOURCE_DIR}/src")
target_link_libraries(table_test PRIVATE keyrow::keyrow keyrow_GTest)

add_executable(table_example "${PROJECT_SOURCE_DIR}/examples/table.cpp")
target_link_libraries(table_example PRIVATE keyrow::keyrow)
add_test(NAME example COMMAND table_example)

# Runs a test on one instruction set, or reports it skipped on a CPU without that set.
add_executable(with_isa with_isa.cpp)
target_link_libraries(with_isa PRIVATE keyrow::keyrow)
add_dependencies(keyrow_tests table_test table_example with_isa)

foreach(isa IN LISTS KEYROW_ISAS)
  add_executable(reg_test_${isa} reg_test.cpp)
  target_link_libraries(reg_test_${isa} PRIVATE keyrow_isa_${isa} keyrow_GTest)
  add_dependencies(keyrow_tests reg_test_${isa})

  add_test(NAME table_${isa} COMMAND with_isa $<TARGET_FILE:table_test>)
  add_test(NAME reg_${isa} COMMAND with_isa $<TARGET_FILE:reg_test_${isa}>)
  set_tests_properties(table_${isa} reg_${isa} PROPERTIES
    ENVIRONMENT KEYROW_ISA=${isa} SKIP_RETURN_CODE 77 TIMEOUT 300)

  add_test(NAME symbols_${isa} COMMAND "${CMAKE_COMMAND}" "-DNM=${CMAKE_NM}"
    "-DOBJECTS=$<TARGET_OBJECTS:keyrow_kernels_${isa}>" -P "${CMAKE_CURRENT_SOURCE_DIR}/symbols.cmake")
endforeach()
