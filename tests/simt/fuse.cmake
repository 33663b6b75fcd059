# The fuser on the emulator.
target_sources(keyrow_simt_objects PRIVATE fuse_loader.cpp)
set_source_files_properties(fuse_loader.cpp PROPERTIES COMPILE_OPTIONS -O0 COMPILE_DEFINITIONS
  "KEYROW_SIMT_BUILTINS=\"${CMAKE_CURRENT_SOURCE_DIR}/builtins.h\";$<$<BOOL:${KEYROW_CUDA}>:KEYROW_HAS_NVRTC>")

if(TARGET core_on_simt)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  target_sources(core_on_simt PRIVATE tensors.cpp)
  target_link_libraries(core_on_simt PRIVATE keyrow_dlpack)
  # keyrow.get_include() looks beside the module.
  file(CREATE_LINK "${PROJECT_SOURCE_DIR}/include" "${CMAKE_CURRENT_BINARY_DIR}/include" SYMBOLIC)

  # The quicker tests. docs/fusion.md tells how to run all.
  set(folder "${PROJECT_SOURCE_DIR}/tests/python")
  add_test(NAME fuse_simt_python WORKING_DIRECTORY "${folder}/fuse" COMMAND "${Python_EXECUTABLE}" -m pytest
    -p on_gpu -p gpu_tensors "--simt=$<TARGET_FILE:core_on_simt>" -k "not staged"
    test_regressions.py test_random.py test_tables.py::test_eval_and_a_new_table
    test_backend.py::test_a_bad_index_raises test_backend.py::test_bad_offsets_raise
    test_backend.py::test_a_zero_divisor_raises)
  set_tests_properties(fuse_simt_python PROPERTIES ENVIRONMENT "PYTHONPATH=${folder}" COST 100 TIMEOUT 600)
endif()
