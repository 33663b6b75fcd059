add_library(model OBJECT contents.cpp disk_fault.cpp episode.cpp formulas.cpp model.cpp refusal.cpp training.cpp)
target_include_directories(model PUBLIC "${PROJECT_SOURCE_DIR}/src")
target_compile_options(model PUBLIC $<$<CONFIG:Release>:-O1>)
target_link_libraries(model PUBLIC keyrow::keyrow keyrow_GTest)
keyrow_unity(model)
set_source_files_properties(refusal.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)  # Its operator new must not be inlined.
target_compile_definitions(model PRIVATE $<FILTER:$<TARGET_PROPERTY:keyrow,COMPILE_DEFINITIONS>,INCLUDE,URING>)
foreach(call mmap mremap preadv pwritev fallocate io_uring_queue_init io_uring_submit_and_wait)
  target_link_options(model INTERFACE LINKER:--wrap=${call})
endforeach()

add_executable(model_test group_test.cpp model_test.cpp)
target_link_libraries(model_test PRIVATE model)
keyrow_unity(model_test)
foreach(isa IN LISTS KEYROW_RUNNABLE_ISAS)
  add_isa_test(model ${isa} model_test)
endforeach()

# No kernel of its own depends on the instruction set, so it runs once.
add_executable(tiers_test tiers_test.cpp)
target_link_libraries(tiers_test PRIVATE model keyrow_simt)
add_dependencies(keyrow_tests tiers_test)
add_test(NAME tiers COMMAND tiers_test)
