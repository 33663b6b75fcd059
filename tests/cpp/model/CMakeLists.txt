add_executable(model_test
  contents.cpp episode.cpp formulas.cpp group_test.cpp model.cpp model_test.cpp refusal.cpp training.cpp)
target_include_directories(model_test PRIVATE "${PROJECT_SOURCE_DIR}/src")
target_compile_options(model_test PRIVATE $<$<CONFIG:Release>:-O1>)
target_link_libraries(model_test PRIVATE keyrow::keyrow keyrow_GTest)
keyrow_unity(model_test)
set_source_files_properties(refusal.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)  # Its operator new must not be inlined.
target_link_options(model_test PRIVATE LINKER:--wrap=mmap,--wrap=mremap)
foreach(isa IN LISTS KEYROW_RUNNABLE_ISAS)
  add_isa_test(model ${isa} model_test)
endforeach()
