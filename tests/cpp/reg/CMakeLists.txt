# The best set goes first, because its sanitizers make it the longest to compile.
set(isas ${KEYROW_RUNNABLE_ISAS})
list(REVERSE isas)
foreach(isa IN LISTS isas)
  add_executable(reg_test_${isa}
    model.cpp cast_test.cpp compare_test.cpp float_test.cpp integer_test.cpp mask_test.cpp move_test.cpp
    tensor_test.cpp)
  target_compile_definitions(reg_test_${isa} PRIVATE KEYROW_TEST_DATA="${PROJECT_SOURCE_DIR}/tests/data")
  target_compile_options(reg_test_${isa} PRIVATE -O0)  # Each operation on each type is much to compile.
  target_link_libraries(reg_test_${isa} PRIVATE keyrow_isa_${isa} keyrow_GTest)
  keyrow_unity(reg_test_${isa})
  add_isa_test(reg ${isa} reg_test_${isa})
  set_tests_properties(reg_${isa} PROPERTIES COST 200)  # Long, so it must not start last.

  foreach(example fill select deinterleave fused)
    add_executable(${example}_${isa} "${PROJECT_SOURCE_DIR}/examples/registers/${example}.cpp")
    target_link_libraries(${example}_${isa} PRIVATE keyrow_isa_${isa})
    add_isa_test(example_${example} ${isa} ${example}_${isa})
  endforeach()
endforeach()

# The suite needs no library, so the best set's has its sanitizers here, and is not built again for them.
if(NOT CMAKE_CROSSCOMPILING)
  list(GET isas 0 best)
  target_compile_options(reg_test_${best} PRIVATE -fsanitize=address,undefined -fno-sanitize-recover=all)
  target_link_options(reg_test_${best} PRIVATE -fsanitize=address,undefined)
endif()

add_library(float8_codec OBJECT EXCLUDE_FROM_ALL "${PROJECT_SOURCE_DIR}/tests/python/float8_codec.cpp")  # For clang-tidy.
target_link_libraries(float8_codec PRIVATE keyrow::reg)
