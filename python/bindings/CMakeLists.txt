find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(nanobind CONFIG REQUIRED)
keyrow_dependency(dlpack unknown dlpack::dlpack HEADERS include CONDA dlpack=1.3
  URL https://github.com/dmlc/dlpack/archive/v1.3.tar.gz
  SHA256 f3d567f885f6c142183afc91a58873b31d0e0b36faa2e45c232b98c74596404f)

nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS
  arrays.cpp columns.cpp files.cpp gradient.cpp module.cpp pass.cpp rows.cpp settings.cpp streams.cpp table.cpp text.cpp)
keyrow_precompile(_core nanobind/nanobind.h nanobind/ndarray.h)
target_include_directories(_core PRIVATE "${PROJECT_SOURCE_DIR}/src")
target_link_libraries(_core PRIVATE keyrow_portable keyrow_dlpack OpenMP::OpenMP_CXX)
# The module has its own C++ run time. It exports its entry point alone, or that one's symbols would
# mix with the host's. OpenMP stays shared, so that keyrow uses PyTorch's threads.
target_link_options(_core PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
install(TARGETS _core LIBRARY DESTINATION keyrow COMPONENT python EXCLUDE_FROM_ALL)
add_subdirectory(fuse)
