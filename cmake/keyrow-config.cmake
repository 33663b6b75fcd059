# Gives keyrow::reg, which is headers only, and keyrow::keyrow, the table and the fuser.
include(CMakeFindDependencyMacro)
find_dependency(OpenMP COMPONENTS CXX)
include("${CMAKE_CURRENT_LIST_DIR}/keyrow-targets.cmake")
